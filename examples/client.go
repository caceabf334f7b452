// A whole client in Go: go build examples/client.go && muster run -n 3 ./client
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"net"
	"os"
)

type object = map[string]any

type agent struct {
	requests *json.Encoder
	replies  *json.Decoder
}

// call stores the method's result where result points.
func (a agent) call(method string, params object, result any) error {
	if err := a.requests.Encode(object{"jsonrpc": "2.0", "id": 1, "method": method, "params": params}); err != nil {
		return err
	}
	reply := struct {
		Result any
		Error  *struct{ Message string }
	}{Result: result}
	if err := a.replies.Decode(&reply); err != nil {
		return err
	}
	if reply.Error != nil {
		return fmt.Errorf("%s: %s", method, reply.Error.Message)
	}
	return nil
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	socket, err := net.Dial("unix", os.Getenv("MUSTER_SOCKET"))
	check(err)
	muster := agent{json.NewEncoder(socket), json.NewDecoder(socket)}

	var role struct{ Rank, Size int64 }
	check(muster.call("role", nil, &role))

	var total int64
	check(muster.call("allreduce", object{"value": 1<<60 + role.Rank}, &total))
	fmt.Printf("rank %d of %d: the total is %d\n", role.Rank, role.Size, total)
}
