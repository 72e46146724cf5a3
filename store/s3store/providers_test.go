package s3store_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/baton/baton"
	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/testing/locktest"
	"github.com/baton/baton/internal/testing/s3server"
	"github.com/baton/baton/internal/testing/testserver"
	"github.com/baton/baton/store/s3store"
)

// A quirk is what a provider does differently. It may pass a request on to MinIO.
type quirk func(w http.ResponseWriter, r *http.Request, minio http.Handler)

func proxyTo(server *testserver.Store) httputil.ReverseProxy {
	return httputil.ReverseProxy{
		// The Host header stays, since it is signed.
		Rewrite:   func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", server.Addrs[0] },
		Transport: &http.Transport{DisableKeepAlives: true}, // MinIO closes a connection after a 412
	}
}

// provider returns the URL of a new folder behind a proxy that has the quirk.
func provider(t *testing.T, server *testserver.Store, q quirk) string {
	minio := proxyTo(server)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { q(w, r, &minio) }))
	t.Cleanup(front.Close)
	return "s3://" + s3server.Bucket + "/" + t.Name() + "?endpoint=" + front.URL
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, "<Error><Code>%s</Code><Message>from the stand-in</Message></Error>", code)
}

// takeTurns passes a name between two clients, and lists it while it is held.
func takeTurns(t *testing.T, url string) {
	t.Helper()
	first, second := locktest.Open(t, url, baton.TTL(time.Hour)), locktest.Open(t, url, baton.TTL(time.Hour))
	held := locktest.Lock(t, first, "job")
	waiter := locktest.QueueUp(t, second, "job")
	if claims, err := first.List(locktest.Context(t), "jo"); err != nil || len(claims) != 2 {
		t.Errorf("the claims are %+v, %v", claims, err)
	}
	locktest.Unlock(t, held)
	locktest.Unlock(t, waiter.Await(t))
	testserver.Eventually(t, "the name is free", func() bool {
		claims, err := first.List(locktest.Context(t), "")
		return err == nil && len(claims) == 0
	})
}

func conditionalWrites(t *testing.T, url string) driver.Finding {
	return locktest.Open(t, url).Driver().(driver.Examiner).Examine(locktest.Context(t))[0]
}

// ceph finds no match for an ETag in quotes.
func ceph(w http.ResponseWriter, r *http.Request, minio http.Handler) {
	if strings.Contains(r.Header.Get("If-Match"), `"`) {
		refuse(w, http.StatusPreconditionFailed, "PreconditionFailed")
		return
	}
	minio.ServeHTTP(w, r)
}

func etagsWithoutQuotes(t *testing.T, server *testserver.Store) {
	url := provider(t, server, ceph)
	takeTurns(t, url)
	if f := conditionalWrites(t, url); f.Verdict != driver.OK {
		t.Errorf("the finding is %+v", f)
	}
}

func brokenIfMatchIsFound(t *testing.T, server *testserver.Store) {
	for cause, bare := range map[string]int{"no If-Match": http.StatusPreconditionFailed, "ignores If-Match": http.StatusOK} {
		url := provider(t, server, func(w http.ResponseWriter, r *http.Request, minio http.Handler) {
			if etag := r.Header.Get("If-Match"); etag != "" && !strings.Contains(etag, `"`) {
				w.WriteHeader(bare)
				return
			}
			ceph(w, r, minio)
		})
		if _, err := baton.Open(locktest.Context(t), url); !errors.Is(err, baton.ErrRefused) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v", cause, err)
		}
	}
}

func startingMinIOIsAskedAgainSoon(t *testing.T, server *testserver.Store) {
	var started atomic.Bool
	takeTurns(t, provider(t, server, func(w http.ResponseWriter, r *http.Request, minio http.Handler) {
		if strings.Contains(r.URL.Path, "lock-") && !started.Swap(true) {
			w.Header().Set("Retry-After", "3600")
			refuse(w, http.StatusServiceUnavailable, "XMinioServerNotInitialized")
			return
		}
		minio.ServeHTTP(w, r)
	}))
}

func throttlingAtTheStart(t *testing.T, server *testserver.Store) {
	var mu sync.Mutex
	var free time.Time
	answers := []int{http.StatusServiceUnavailable, http.StatusTooManyRequests}
	takeTurns(t, provider(t, server, func(w http.ResponseWriter, r *http.Request, minio http.Handler) {
		mu.Lock()
		defer mu.Unlock()
		if early := time.Until(free); early > 0 {
			t.Errorf("a request came %v before the end of Retry-After", early)
		}
		if len(answers) == 0 {
			minio.ServeHTTP(w, r)
			return
		}
		seconds := len(answers) // the longer pause fails the attempt to open, and the shorter does not
		w.Header().Set("Retry-After", strconv.Itoa(seconds))
		refuse(w, answers[0], "SlowDown")
		answers, free = answers[1:], time.Now().Add(time.Duration(seconds)*time.Second)
	}))
}

// Here a write counts even if its condition fails, which is the worst reading of R2's limit.
func oneWriteASecond(t *testing.T, server *testserver.Store) {
	var mu sync.Mutex
	written := map[string]time.Time{}
	takeTurns(t, provider(t, server, func(w http.ResponseWriter, r *http.Request, minio http.Handler) {
		mu.Lock()
		defer mu.Unlock()
		if r.Method == http.MethodPut {
			if time.Since(written[r.URL.Path]) < time.Second {
				refuse(w, http.StatusTooManyRequests, "TooManyRequests")
				return
			}
			written[r.URL.Path] = time.Now()
		}
		minio.ServeHTTP(w, r)
	}))
}

var rejections = map[string]int{
	"Unauthorized": http.StatusUnauthorized, "ExpiredToken": http.StatusBadRequest,
	"InvalidAccessKeyId": http.StatusForbidden,
}

func passingRejection(t *testing.T, server *testserver.Store) {
	for code, status := range rejections {
		var toReject atomic.Int64
		url := provider(t, server, func(w http.ResponseWriter, r *http.Request, minio http.Handler) {
			if toReject.Add(-1) >= 0 {
				refuse(w, status, code)
				return
			}
			minio.ServeHTTP(w, r)
		})
		toReject.Store(1)
		wantRefusal(t, url, code)

		locker := locktest.Open(t, url, baton.TTL(time.Hour))
		held := locktest.Lock(t, locker, "job")
		waiter := locktest.QueueUp(t, locktest.Open(t, url, baton.TTL(time.Hour)), "job")
		toReject.Store(3)
		testserver.Eventually(t, "the rejections have passed", func() bool { return toReject.Load() < 0 })
		locktest.Unlock(t, held)
		locktest.Unlock(t, waiter.Await(t))
		toReject.Store(2)
		locktest.Unlock(t, locktest.Lock(t, locker, "job"))
	}
}

func rejectedCredentialsAreFetchedAgain(t *testing.T, server *testserver.Store) {
	var key atomic.Value
	client := s3server.Client(server.Addrs[0], func(o *s3.Options) {
		good := o.Credentials
		o.Credentials = aws.NewCredentialsCache(aws.CredentialsProviderFunc(func(ctx context.Context) (aws.Credentials, error) {
			if key.Swap("") == "expired" {
				return aws.Credentials{AccessKeyID: "expired", SecretAccessKey: "expired"}, nil
			}
			return good.Retrieve(ctx)
		}))
	})
	locker, err := baton.New(s3store.New(client, s3server.Bucket, t.Name()), baton.TTL(time.Hour))
	locktest.Must(t, err)
	defer func() { _ = locker.Close() }()
	locktest.Lock(t, locker, "first")
	key.Store("expired")
	client.Options().Credentials.(*aws.CredentialsCache).Invalidate()
	locktest.Lock(t, locker, "second")
}

func missingRightIsRefusedAtOnce(t *testing.T, server *testserver.Store) {
	locker := locktest.Open(t, provider(t, server, func(w http.ResponseWriter, r *http.Request, minio http.Handler) {
		if r.URL.Query().Has("list-type") || r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/response-") {
			refuse(w, http.StatusForbidden, "AccessDenied")
			return
		}
		minio.ServeHTTP(w, r)
	}))
	locktest.Lock(t, locker, "job")
	_, listErr := locker.Driver().List(t.Context(), driver.Query{})
	saveErr := locker.Driver().(driver.Responses).SaveResponse(t.Context(), "key", []byte("x"), time.Hour)
	if !errors.Is(listErr, baton.ErrRefused) || !errors.Is(saveErr, baton.ErrRefused) {
		t.Errorf("got %v, and %v", listErr, saveErr)
	}
}

func policyDemandsEncryption(t *testing.T, server *testserver.Store) {
	for params, want := range map[string]string{
		"&sse=AES256": "AES256 ", "&SSE=aes256": "AES256 ", "&sse=aws:kms": "aws:kms ",
		"&sse=aws:kms&sse_kms_key_id=" + s3server.KMSKey: "aws:kms " + s3server.KMSKey,
	} {
		url := provider(t, server, func(w http.ResponseWriter, r *http.Request, minio http.Handler) {
			const header = "X-Amz-Server-Side-Encryption"
			if r.Method == http.MethodPut && r.Header.Get(header)+" "+r.Header.Get(header+"-Aws-Kms-Key-Id") != want {
				refuse(w, http.StatusForbidden, "AccessDenied")
				return
			}
			minio.ServeHTTP(w, r)
		})
		wantRefusal(t, url, "sse=")
		takeTurns(t, url+params)
	}
	wantRefusal(t, strings.Replace(server.URL(), "baton", "unknown-key", 1)+"&sse=aws:kms&sse_kms_key_id=unknown", "sse_kms_key_id")
}

func directoryBucket(t *testing.T, server *testserver.Store) {
	url := provider(t, server, func(w http.ResponseWriter, r *http.Request, minio http.Handler) {
		if prefix := r.URL.Query().Get("prefix"); prefix != "" && !strings.HasSuffix(prefix, "/") {
			refuse(w, http.StatusBadRequest, "InvalidRequest")
			return
		}
		minio.ServeHTTP(w, r)
	})
	locktest.Must(t, locktest.Open(t, url).Driver().(driver.Responses).SaveResponse(t.Context(), "job", make([]byte, 1000), time.Hour))
	takeTurns(t, url)
}
