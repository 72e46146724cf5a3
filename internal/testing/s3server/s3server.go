// Package s3server starts MinIO for tests.
package s3server

import (
	"context"
	"encoding/base64"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/baton/baton/internal/testing/testserver"
)

// Bucket is where the URL of a store leads.
const Bucket = "locks"

// KMSKey is the one key with which the server can encrypt.
const KMSKey = "test-key"

const user, password = "baton", "secret-key"

// Env gives the AWS SDK the server's keys, and keeps it from looking anywhere
// else. Importing this package sets it for the test and what that starts.
var Env = []string{
	"AWS_ACCESS_KEY_ID=" + user, "AWS_SECRET_ACCESS_KEY=" + password, "AWS_SESSION_TOKEN=", "AWS_PROFILE=",
	"AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
}

func init() {
	for _, setting := range Env {
		name, value, _ := strings.Cut(setting, "=")
		_ = os.Setenv(name, value) // the names are valid
	}
}

// Start starts a server with one empty bucket.
func Start(t testing.TB) *testserver.Store {
	t.Helper()
	program := testserver.CondaProgram(t, "minio-server", "minio")
	p := &testserver.Process{Addr: testserver.Addr(t), Dir: testserver.Dir(t)}
	p.Args = []string{
		"env", "HOME=" + p.Dir, "MINIO_ROOT_USER=" + user, "MINIO_ROOT_PASSWORD=" + password, "MINIO_UPDATE=off", "MINIO_BROWSER=off",
		"MINIO_KMS_SECRET_KEY=" + KMSKey + ":" + base64.StdEncoding.EncodeToString(make([]byte, 32)),
		program, "server", "--quiet", "--address=" + p.Addr, "data",
	}
	client := Client(p.Addr)
	p.Ready = func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
		defer cancel()
		_, err := client.ListBuckets(ctx, nil)
		return err
	}
	testserver.Start(t, p)
	if _, err := client.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: new(Bucket)}); err != nil {
		t.Fatal(err)
	}
	return &testserver.Store{
		Nodes: []*testserver.Process{p}, Addrs: []string{p.Addr}, ClockStep: time.Second,
		URLFor: func(addrs []string) string { return "s3://" + Bucket + "/baton?endpoint=http://" + addrs[0] },
		Size:   func(t testing.TB) int { return size(t, client) },
	}
}

// Client returns a client of the server at addr, with all rights.
func Client(addr string, opts ...func(*s3.Options)) *s3.Client {
	return s3.New(s3.Options{
		Region: "us-east-1", BaseEndpoint: new("http://" + addr), UsePathStyle: true, Retryer: aws.NopRetryer{},
		Credentials: credentials.NewStaticCredentialsProvider(user, password, ""),
	}, opts...)
}

// size counts the objects that have claims. A small one stays for every name.
func size(t testing.TB, client *s3.Client) (n int) {
	const idle = 128
	pages := s3.NewListObjectsV2Paginator(client, &s3.ListObjectsV2Input{Bucket: new(Bucket), Prefix: new("baton/lock-")})
	for pages.HasMorePages() {
		page, err := pages.NextPage(context.Background())
		if err != nil {
			t.Fatal(err)
		}
		for _, object := range page.Contents {
			if *object.Size > idle {
				n++
			}
		}
	}
	return n
}
