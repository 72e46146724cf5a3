package gocronbaton_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/baton/baton"
	"github.com/baton/baton/contrib/gocronbaton"
	_ "github.com/baton/baton/store/memstore"
)

func ExampleLocker() {
	batonLocker, err := baton.Open(context.Background(), "memory://")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = batonLocker.Close() }()

	locker, err := gocronbaton.NewLocker(batonLocker, time.Minute, 30*time.Second)
	if err != nil {
		log.Fatal(err)
	}
	scheduler, err := gocron.NewScheduler(gocron.WithDistributedLocker(locker))
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = scheduler.Shutdown() }()

	reports := make(chan string, 1)
	_, err = scheduler.NewJob(gocron.CronJob("* * * * *", false), gocron.NewTask(func() { reports <- "the report" }),
		gocron.WithName("report"), gocron.WithStartAt(gocron.WithStartImmediately()))
	if err != nil {
		log.Fatal(err)
	}
	scheduler.Start()
	fmt.Println(<-reports)
	// Output: the report
}
