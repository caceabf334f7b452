// Counts the last digits of the squares below a million squared, with the ranks' counts added up through cgo.
package main

// #cgo LDFLAGS: -ldl -lpthread
// #include "muster.h"
import "C"

import (
	"errors"
	"fmt"
	"log"
	"runtime"
	"unsafe"
)

// call keeps its goroutine on one thread, since an error's text belongs to the thread that met it.
func call(function func() C.int) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if function() != C.MUSTER_OK {
		return errors.New(C.GoString(C.muster_error()))
	}
	return nil
}

func main() {
	var job *C.muster_world
	if err := call(func() C.int { return C.muster_connect(nil, &job) }); err != nil {
		log.Fatal(err)
	}
	defer C.muster_close(job)
	rank, size := int(C.muster_rank(job)), int(C.muster_size(job))

	counts := make([]int64, 10)
	for number := rank; number < 1000000; number += size {
		counts[number*number%10]++
	}
	data := unsafe.Pointer(&counts[0])
	err := call(func() C.int {
		return C.muster_allreduce(job, data, data, C.size_t(len(counts)), C.MUSTER_INT64, C.MUSTER_SUM)
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("rank %d of %d: %v\n", rank, size, counts)
}
