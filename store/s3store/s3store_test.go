package s3store_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"golang.org/x/sync/errgroup"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/driver/drivertest"
	"github.com/baton/baton/internal/testing/frontend"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/s3server"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/store/s3store"
)

func TestOneServer(t *testing.T) {
	server := s3server.Start(t)
	t.Run("Conformance", func(t *testing.T) {
		drivertest.Run(t, func(t *testing.T) driver.Driver {
			d, err := driver.Open(locktest.Context(t), server.URL())
			locktest.Must(t, err)
			return d
		})
	})
	t.Run("AWrongKeyIsRefused", func(t *testing.T) {
		t.Setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
		wantRefusal(t, server.URL(), "SignatureDoesNotMatch")
		t.Setenv("AWS_ACCESS_KEY_ID", "")
		t.Setenv("AWS_SECRET_ACCESS_KEY", "")
		wantRefusal(t, server.URL(), "no AWS credentials")
	})
	for name, test := range map[string]func(*testing.T, *testserver.Store){
		"Responses": func(t *testing.T, server *testserver.Store) {
			drivertest.RunResponses(t, locktest.Open(t, server.URL()).Driver().(driver.Responses))
		},
		"AMissingBucketIsRefused": func(t *testing.T, server *testserver.Store) {
			wantRefusal(t, strings.Replace(server.URL(), s3server.Bucket, "missing", 1), "NoSuchBucket")
			wantRefusal(t, strings.Replace(server.URL(), s3server.Bucket, "missing", 1), `bucket "missing"`)
		},
		"AServerThatIgnoresAConditionIsRefused": ignoredConditionIsRefused,
		"AProxysDateEndsNoLease":                proxysDateEndsNoLease,
		"ConflictsFailNoOtherRequest":           conflictsFailNoOtherRequest,
		"ALockTakesThreeRequests":               lockTakesThreeRequests,
		"FourThousandClaimsFitAndNotMany":       fourThousandClaimsFit,
		"ExamineFindsRulesAndVersions":          examineFindsRulesAndVersions,

		"ETagsMayMatchOnlyWithoutQuotes":     etagsWithoutQuotes,
		"ABrokenIfMatchIsFound":              brokenIfMatchIsFound,
		"ThrottlingAtTheStartIsWaitedOut":    throttlingAtTheStart,
		"AStartingMinIOIsAskedAgainSoon":     startingMinIOIsAskedAgainSoon,
		"OneWriteASecondIsEnough":            oneWriteASecond,
		"APassingRejectionIsWaitedOut":       passingRejection,
		"RejectedCredentialsAreFetchedAgain": rejectedCredentialsAreFetchedAgain,
		"AMissingRightIsRefusedAtOnce":       missingRightIsRefusedAtOnce,
		"APolicyMayDemandEncryption":         policyDemandsEncryption,
		"ADirectoryBucketIsListed":           directoryBucket,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, server)
		})
	}
}

func wantRefusal(t *testing.T, url, cause string) {
	t.Helper()
	_, err := baton.Open(t.Context(), url)
	if !errors.Is(err, baton.ErrRefused) || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "wrong-secret") {
		t.Errorf("got %v", err)
	}
}

// borrow returns a Locker on a client that shows each request to edit before signing it.
func borrow(t *testing.T, server *testserver.Store, prefix string, edit func(*smithyhttp.Request)) *baton.Locker {
	step := middleware.BuildMiddlewareFunc("edit", func(ctx context.Context, in middleware.BuildInput, next middleware.BuildHandler) (middleware.BuildOutput, middleware.Metadata, error) {
		edit(in.Request.(*smithyhttp.Request))
		return next.HandleBuild(ctx, in)
	})
	client := s3server.Client(server.Addrs[0], s3.WithAPIOptions(func(stack *middleware.Stack) error { return stack.Build.Add(step, middleware.After) }))
	locker, err := baton.New(s3store.New(client, s3server.Bucket, prefix), baton.TTL(time.Hour))
	locktest.Must(t, err)
	t.Cleanup(func() { _ = locker.Close() })
	return locker
}

func ignoredConditionIsRefused(t *testing.T, server *testserver.Store) {
	for _, header := range []string{"If-None-Match", "If-Match"} {
		locker := borrow(t, server, header, func(r *smithyhttp.Request) { r.Header.Del(header) })
		if _, err := locker.Lock(t.Context(), "x"); !errors.Is(err, baton.ErrRefused) || !strings.Contains(err.Error(), "ignores "+header) {
			t.Errorf("without %s: %v", header, err)
		}
	}
}

func proxysDateEndsNoLease(t *testing.T, server *testserver.Store) {
	frontend.Run(t, server.URL(), proxyTo(server), func(url string) string { return server.URLFor([]string{strings.TrimPrefix(url, "http://")}) })
}

func lockTakesThreeRequests(t *testing.T, server *testserver.Store) {
	var requests atomic.Int64
	locker := borrow(t, server, "/counted/", func(*smithyhttp.Request) { requests.Add(1) })
	locktest.Lock(t, locker, "first")
	requests.Store(0)
	if locktest.Unlock(t, locktest.Lock(t, locker, "x")); requests.Load() != 3 {
		t.Errorf("%d requests", requests.Load())
	}
	if _, err := locktest.Open(t, strings.Replace(server.URL(), "/baton", "/counted", 1)).TryLock(t.Context(), "first"); !errors.Is(err, baton.ErrBusy) {
		t.Errorf("a client from the URL got %v", err)
	}
}

// The driver's calls make one attempt, so each must find a live connection.
func conflictsFailNoOtherRequest(t *testing.T, server *testserver.Store) {
	var calls errgroup.Group
	for client := range 2 {
		d := locktest.Open(t, server.URL()).Driver()
		for worker := range 4 {
			calls.Go(func() (err error) {
				for round := 0; round < 15 && err == nil; round++ {
					c := driver.Claim{Name: "contested", ID: fmt.Sprintf("%016x%08x%08x", client, worker, round), TTL: time.Hour, Notify: func(driver.Notice) {}}
					_, err = d.Enqueue(t.Context(), c)
					err = errors.Join(err,
						d.(driver.Responses).SaveResponse(t.Context(), fmt.Sprint("contested", round), []byte(c.ID), time.Hour),
						d.Release(t.Context(), driver.Release{Name: c.Name, ID: c.ID, Strict: true}))
				}
				return err
			})
		}
	}
	locktest.Must(t, calls.Wait())
}

func fourThousandClaimsFit(t *testing.T, server *testserver.Store) {
	locker := locktest.Open(t, server.URL(), baton.TTL(time.Hour), baton.Owner(strings.Repeat("o", 80)))
	join := func(n int) error {
		var joins errgroup.Group
		for range n {
			joins.Go(func() error {
				_, err := locker.Lock(t.Context(), "crowded", baton.Shared())
				return err
			})
		}
		return joins.Wait()
	}
	first := locktest.Lock(t, locker, "crowded", baton.Shared())
	locktest.Must(t, join(3999))
	if err := join(400); !errors.Is(err, baton.ErrRefused) || !strings.Contains(err.Error(), "the queue is full") {
		t.Errorf("with 4,400 claims: %v", err)
	}
	locktest.Unlock(t, first)
	locktest.Must(t, join(1))
}

func examineFindsRulesAndVersions(t *testing.T, server *testserver.Store) {
	client, bucket := s3server.Client(server.Addrs[0]), new("examined")
	_, err := client.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: bucket})
	locktest.Must(t, err)
	store := locktest.Open(t, strings.Replace(server.URL(), s3server.Bucket, *bucket, 1)).Driver().(driver.Examiner)
	expect := func(want string) {
		t.Helper()
		var got []string
		for _, f := range store.Examine(t.Context()) {
			got = append(got, string(f.Verdict))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("the findings are %+v, want %s", store.Examine(t.Context()), want)
		}
	}
	expire := func(prefix string) {
		_, err := client.PutBucketLifecycleConfiguration(t.Context(), &s3.PutBucketLifecycleConfigurationInput{
			Bucket: bucket, LifecycleConfiguration: &types.BucketLifecycleConfiguration{Rules: []types.LifecycleRule{{
				ID: new("tidy"), Status: types.ExpirationStatusEnabled, Filter: &types.LifecycleRuleFilter{Prefix: &prefix},
				Expiration: &types.LifecycleExpiration{Days: new(int32(7))},
			}}},
		})
		locktest.Must(t, err)
	}
	expect("ok ok ok ok")
	expire("baton/response-")
	expect("ok ok ok ok")
	expire("baton/")
	_, err = client.PutBucketVersioning(t.Context(), &s3.PutBucketVersioningInput{
		Bucket: bucket, VersioningConfiguration: &types.VersioningConfiguration{Status: types.BucketVersioningStatusEnabled},
	})
	locktest.Must(t, err)
	expect("ok risk risk ok")
}

func TestBadURLsNameTheirCause(t *testing.T) {
	endpoint := "endpoint=http://" + testserver.Addr(t)
	for url, cause := range map[string]string{
		"s3:///prefix?" + endpoint:                 "s3://BUCKET/PREFIX",
		"s3://key:secret@bucket?" + endpoint:       "keys go in the environment",
		"s3://127.0.0.1:1/bucket?" + endpoint:      "?endpoint=",
		"s3://bucket?zone=a&" + endpoint:           `unknown parameter "zone"`,
		"s3://bucket?endpoint=127.0.0.1:1":         "https://host:port",
		"s3://bucket?sse=yes&" + endpoint:          "AES256",
		"s3://bucket?sse_kms_key_id=k&" + endpoint: "sse=aws:kms",
	} {
		_, err := baton.Open(t.Context(), url)
		if !errors.Is(err, baton.ErrInvalid) || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: %v", url, err)
		}
	}
}
