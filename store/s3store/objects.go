package s3store

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/driver/cas"
)

// probeKey is the object on which conditional writes are tried.
const probeKey = "probe"

// objects is the [cas.Backend] of one folder. It is no Deleter: some servers
// ignore the condition of a delete, or let a late write create a missing object.
type objects struct {
	client         *s3.Client
	bucket, prefix string
	probed         atomic.Bool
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
	if failed, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && code(err) == "NoSuchKey" {
		date, _ := http.ParseTime(failed.Response.Header.Get("Date")) // package cas reports a missing one
		return cas.Record{}, cas.Clock{Time: date, Precision: time.Second}, nil
	}
	if err != nil {
		return cas.Record{}, cas.Clock{}, classify(err)
	}
	defer func() { _ = out.Body.Close() }()
	body, err := io.ReadAll(out.Body)
	return cas.Record{Version: aws.ToString(out.ETag), Body: body}, clock(out.ResultMetadata), err
}

func (o *objects) Swap(ctx context.Context, w cas.Write) (string, cas.Clock, error) {
	if err := o.probe(ctx); err != nil {
		return "", cas.Clock{}, err
	}
	return o.put(ctx, w)
}

func (o *objects) put(ctx context.Context, w cas.Write) (string, cas.Clock, error) {
	in := &s3.PutObjectInput{Bucket: &o.bucket, Key: new(o.prefix + w.Key), Body: bytes.NewReader(w.Body), ContentType: new("application/json")}
	if w.Version == "" {
		in.IfNoneMatch = new("*")
	} else {
		in.IfMatch = &w.Version
	}
	out, err := o.client.PutObject(ctx, in, once, hangUpAfterConflict)
	switch {
	case status(err) == http.StatusPreconditionFailed, code(err) == "ConditionalRequestConflict", code(err) == "NoSuchKey":
		return "", cas.Clock{}, cas.ErrConflict
	case err != nil:
		return "", cas.Clock{}, classify(err)
	}
	return aws.ToString(out.ETag), clock(out.ResultMetadata), nil
}

// probe makes sure, once, that the server refuses writes whose conditions fail.
func (o *objects) probe(ctx context.Context) error {
	if o.probed.Load() {
		return nil
	}
	try := func(version string) error {
		_, _, err := o.put(ctx, cas.Write{Key: probeKey, Version: version, Body: []byte("{}")})
		return err
	}
	err := try("")
	if err == nil { // the first use of this folder
		err = try("")
	}
	condition := "If-None-Match"
	if errors.Is(err, cas.ErrConflict) {
		condition, err = "If-Match", try(`"00000000000000000000000000000000"`)
	}
	switch {
	case err == nil:
		return fmt.Errorf("%w: the server ignores %s on a write, so two clients could both take a lock; use another store", driver.ErrRefused, condition)
	case !errors.Is(err, cas.ErrConflict):
		return err
	}
	o.probed.Store(true)
	return nil
}

func (o *objects) List(ctx context.Context, prefix string) (records []cas.Record, now cas.Clock, _ error) {
	pages := s3.NewListObjectsV2Paginator(o.client, &s3.ListObjectsV2Input{Bucket: &o.bucket, Prefix: new(o.prefix + prefix), Delimiter: new("/")})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx, once)
		if err != nil {
			return nil, now, classify(err)
		}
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

func code(err error) string {
	if failed, ok := errors.AsType[smithy.APIError](err); ok {
		return failed.ErrorCode()
	}
	return ""
}

func status(err error) int {
	if failed, ok := errors.AsType[*smithyhttp.ResponseError](err); ok {
		return failed.HTTPStatusCode()
	}
	return 0
}

// classify says which failures need a person.
func classify(err error) error {
	var advice string
	switch code(err) {
	case "AccessDenied":
		advice = "; baton needs s3:GetObject and s3:PutObject under its prefix, and s3:ListBucket"
	case "PermanentRedirect", "AuthorizationHeaderMalformed", "IllegalLocationConstraintException":
		advice = "; name the bucket's region with ?region="
	case "NotImplemented":
		advice = "; baton needs conditional writes"
	case "NoSuchBucket", "InvalidBucketName", "InvalidAccessKeyId", "SignatureDoesNotMatch", "RequestTimeTooSkewed",
		"InvalidToken", "InvalidRequest", "InvalidArgument", "KeyTooLongError", "AllAccessDisabled":
	default:
		if _, bad := errors.AsType[*tls.CertificateVerificationError](err); !bad {
			return err
		}
	}
	return fmt.Errorf("%w: %w%s", driver.ErrRefused, err, advice)
}
