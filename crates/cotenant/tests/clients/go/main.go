// Command goredis uses go-redis's pool, pipelines, transactions, scripts and pub/sub.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"reflect"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

var (
	ctx   = context.Background()
	input = bufio.NewScanner(os.Stdin)
)

// meet waits until the other tenant's copy is here too: see ../pair.rs.
func meet() {
	fmt.Println("meet")
	expect(input.Scan(), true)
}

func expect[T any](actual, expected T) {
	if !reflect.DeepEqual(actual, expected) {
		log.Panicf("expected %v, got %v", expected, actual)
	}
}

func must[T any](value T, err error) T {
	expect(err, nil)
	return value
}

// deposit adds one to the balance by WATCH, trying again when another goroutine was first.
func deposit(client *redis.Client) {
	attempt := func(tx *redis.Tx) error {
		balance := must(tx.Get(ctx, "balance").Int())
		_, err := tx.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
			return pipe.Set(ctx, "balance", balance+1, 0).Err()
		})
		return err
	}
	for {
		if err := client.Watch(ctx, attempt, "balance"); !errors.Is(err, redis.TxFailedErr) {
			expect(err, nil)
			return
		}
	}
}

func commands(client *redis.Client, tag string) {
	must(client.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		pipe.Set(ctx, "balance", 0, 0)
		pipe.HSet(ctx, "{owner}:"+tag, "name", tag)
		return pipe.ZAdd(ctx, "ranks", redis.Z{Score: 1.5, Member: tag}).Err()
	}))
	meet()
	var depositors sync.WaitGroup
	for range 40 {
		depositors.Go(func() { deposit(client) })
	}
	depositors.Wait()
	meet()
	expect(must(client.Get(ctx, "balance").Int()), 40)
	expect(must(client.Keys(ctx, "{owner}:*").Result()), []string{"{owner}:" + tag})
	expect(must(client.HGetAll(ctx, "{owner}:"+tag).Result()), map[string]string{"name": tag})
	// Run tries EVALSHA, and sends the text after NOSCRIPT.
	script := redis.NewScript("return redis.call('HGET', KEYS[1] .. ARGV[1], 'name')")
	expect(must(script.Run(ctx, client, []string{"{owner}:"}, tag).Text()), tag)
	best := redis.ZWithKey{Key: "ranks", Z: redis.Z{Score: 1.5, Member: tag}}
	expect(*must(client.BZPopMax(ctx, 0, "ranks").Result()), best)
}

func publish(client *redis.Client, tag string) {
	subscriber := client.Subscribe(ctx, "news")
	must(subscriber.Receive(ctx))
	for _, text := range []string{"first of " + tag, "second of " + tag} {
		meet()
		expect(must(client.Publish(ctx, "news", text).Result()), 1)
		message := must(subscriber.ReceiveMessage(ctx))
		expect(*message, redis.Message{Channel: "news", Payload: text})
	}
}

func main() {
	options := must(redis.ParseURL(os.Args[1]))
	options.ReadTimeout = 2 * time.Minute
	client, tag := redis.NewClient(options), os.Args[2]
	commands(client, tag)
	publish(client, tag)
	fmt.Println("passed")
}
