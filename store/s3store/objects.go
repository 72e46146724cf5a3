package s3store

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go/logging"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/baton/baton/driver/cas"
	"github.com/baton/baton/internal/storekit/httpconn"
)

// objects is the [cas.Backend] of one folder. It is no Deleter: some servers
// ignore the condition of a delete, or let a late write create a missing object.
type objects struct {
	client         *s3.Client
	bucket, prefix string
	encryption     types.ServerSideEncryption
	kmsKey         *string

	conditions   conditions
	logins       httpconn.Logins
	listsFolders atomic.Bool // the server lists only prefixes that end in a slash
}

// once turns the SDK's retries off: a write sent twice would conflict with itself.
func once(o *s3.Options) {
	o.Retryer, o.RetryMaxAttempts, o.Logger = aws.NopRetryer{}, 0, logging.Nop{}
}

// hangUpAfterConflict keeps a connection that has carried a 412 from being used
// again, by closing the answer unread. MinIO closes such a connection unannounced,
// and a write that met it could not tell whether it had been stored.
func hangUpAfterConflict(o *s3.Options) {
	client := o.HTTPClient
	o.HTTPClient = smithyhttp.ClientDoFunc(func(req *http.Request) (*http.Response, error) {
		resp, err := client.Do(req)
		if err == nil && resp.StatusCode == http.StatusPreconditionFailed {
			_ = resp.Body.Close()
			resp.Body = http.NoBody
		}
		return resp, err
	})
}

func (o *objects) Load(ctx context.Context, key string) (cas.Record, cas.Clock, error) {
	out, err := o.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &o.bucket, Key: new(o.prefix + key)}, once)
	if err != nil && code(err) != "NoSuchKey" {
		return cas.Record{}, cas.Clock{}, o.classify(err)
	}
	o.logins.Accepted("")
	if err != nil {
		date, _ := http.ParseTime(response(err).Header.Get("Date")) // package cas reports a missing one
		return cas.Record{}, cas.Clock{Time: date, Precision: time.Second}, nil
	}
	defer func() { _ = out.Body.Close() }()
	body, err := io.ReadAll(out.Body)
	now := clock(out.ResultMetadata)
	now.Written = aws.ToTime(out.LastModified)
	return cas.Record{Version: aws.ToString(out.ETag), Body: body}, now, err
}

func (o *objects) put(ctx context.Context, w cas.Write) (version string, now cas.Clock, _ error) {
	in := &s3.PutObjectInput{
		Bucket: &o.bucket, Key: new(o.prefix + w.Key), Body: bytes.NewReader(w.Body), ContentType: new("application/json"),
		ServerSideEncryption: o.encryption, SSEKMSKeyId: o.kmsKey,
	}
	if w.Version == "" {
		in.IfNoneMatch = new("*")
	} else {
		in.IfMatch = &w.Version
	}
	out, err := o.client.PutObject(ctx, in, once, hangUpAfterConflict)
	switch {
	case err == nil:
		version, now = aws.ToString(out.ETag), clock(out.ResultMetadata)
	case response(err).StatusCode == http.StatusPreconditionFailed:
		err = errPrecondition
	case code(err) == "ConditionalRequestConflict", code(err) == "NoSuchKey":
		err = cas.ErrConflict
	default:
		return "", now, o.classify(err)
	}
	o.logins.Accepted("")
	return version, now, err
}

// List reads the whole folder from a server that takes no other prefix, as AWS's directory buckets do.
func (o *objects) List(ctx context.Context, prefix string) ([]cas.Record, cas.Clock, error) {
	if !o.listsFolders.Load() {
		records, now, err := o.list(ctx, prefix)
		if code(err) != "InvalidRequest" && code(err) != "InvalidArgument" {
			return records, now, err
		}
	}
	records, now, err := o.list(ctx, "")
	if err == nil {
		o.listsFolders.Store(true)
	}
	return slices.DeleteFunc(records, func(r cas.Record) bool { return !strings.HasPrefix(r.Key, prefix) }), now, err
}

func (o *objects) list(ctx context.Context, prefix string) (records []cas.Record, now cas.Clock, _ error) {
	pages := s3.NewListObjectsV2Paginator(o.client, &s3.ListObjectsV2Input{Bucket: &o.bucket, Prefix: new(o.prefix + prefix), Delimiter: new("/")})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx, once)
		if err != nil {
			return nil, now, o.classify(err)
		}
		o.logins.Accepted("")
		for _, object := range page.Contents {
			records = append(records, cas.Record{Key: strings.TrimPrefix(aws.ToString(object.Key), o.prefix), Size: int(aws.ToInt64(object.Size))})
		}
		now = clock(page.ResultMetadata)
	}
	return records, now, nil
}

func clock(answer middleware.Metadata) cas.Clock {
	date, _ := awsmiddleware.GetServerTime(answer) // package cas reports a missing one
	return cas.Clock{Time: date, Precision: time.Second}
}
