// Reads a history of calls as JSON, and prints for each key and lock whether its calls are linearizable.
// The model is written from docs/shared-state.md, and shares nothing with muster's code.
package main

import (
	"encoding/json"
	"log"
	"math"
	"os"
	"time"

	"github.com/anishathalye/porcupine"
)

// The value of a key that is not set, and of a lock that is free. Clients write only positive numbers.
const absent = 0

type call struct {
	Method, Key           string
	Value, Expect, Result int64
	// Ended is 0 if the call failed or its process was killed. It may then take effect at any later time, or never.
	Began, Ended int64
}

func step(state, input, _ interface{}) (bool, interface{}) {
	held, c := state.(int64), input.(call)
	gave := func(result int64) bool { return c.Ended == 0 || c.Result == result }
	switch c.Method {
	case "get":
		return gave(held), held
	case "set":
		return true, c.Value
	case "delete":
		return true, int64(absent)
	case "add":
		return gave(held + c.Value), held + c.Value
	case "compare-and-set":
		if held == c.Expect {
			return gave(1), c.Value
		}
		return gave(0), held
	case "lock":
		return held == absent, c.Value
	case "unlock":
		return held == c.Value, int64(absent)
	}
	panic("no such method: " + c.Method)
}

func main() {
	var calls []call
	if err := json.NewDecoder(os.Stdin).Decode(&calls); err != nil {
		log.Fatal(err)
	}
	histories := map[string][]porcupine.Operation{}
	for _, c := range calls {
		operation := porcupine.Operation{Input: c, Call: c.Began, Return: c.Ended}
		if c.Ended == 0 {
			operation.Return = math.MaxInt64
		}
		histories[c.Key] = append(histories[c.Key], operation)
	}
	model := porcupine.Model{Init: func() interface{} { return int64(absent) }, Step: step}
	verdicts := map[string]porcupine.CheckResult{}
	for key, history := range histories {
		verdicts[key] = porcupine.CheckOperationsTimeout(model, history, 30*time.Second)
	}
	if err := json.NewEncoder(os.Stdout).Encode(verdicts); err != nil {
		log.Fatal(err)
	}
}
