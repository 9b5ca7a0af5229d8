package main

import (
	"fmt"
	"io"
	"os"

	"github.com/apache/rocketmq-client-go/v2/consumer"
)

// member is the Go side of the Rust client's mixed tests. It prints each body, and leaves the group when its input ends.
func member(group, topic, tags string) {
	f := &fixture{topic: topic, group: group}
	received := f.receive(consumer.MessageSelector{Type: consumer.TAG, Expression: tags})
	go func() {
		must(io.Copy(io.Discard, os.Stdin))
		f.shutDown()
		// What the listener has accepted is committed, so it must be printed before the end.
		received <- nil
	}()
	for message := <-received; message != nil; message = <-received {
		fmt.Println("got", string(message.Body))
	}
}
