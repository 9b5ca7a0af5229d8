package main

import (
	"fmt"
	"reflect"
	"time"
)

// patience is long enough for a busy machine: running out of it means "never", not "slowly".
const patience = 90 * time.Second

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func equal[T any](what string, expected, actual T) {
	if !reflect.DeepEqual(expected, actual) {
		panic(fmt.Sprintf("%s: expected %.600s, got %.600s", what, fmt.Sprint(expected), fmt.Sprint(actual)))
	}
}

// eventually repeats attempt until it succeeds.
func eventually(what string, attempt func() error) {
	deadline := time.Now().Add(patience)
	for err := attempt(); err != nil; err = attempt() {
		if time.Now().After(deadline) {
			panic(fmt.Sprintf("gave up waiting for %s: %v", what, err))
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// take waits for the next count values of a channel.
func take[T any](values <-chan T, count int) []T {
	deadline := time.After(patience)
	var taken []T
	for len(taken) < count {
		select {
		case value := <-values:
			taken = append(taken, value)
		case <-deadline:
			panic(fmt.Sprintf("gave up waiting: %d of %d arrived", len(taken), count))
		}
	}
	return taken
}
