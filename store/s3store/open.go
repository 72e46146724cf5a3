package s3store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go/logging"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit"
	"github.com/baton/baton/internal/storekit/address"
	"github.com/baton/baton/internal/storekit/httpconn"
)

func init() { driver.Register("s3", open) }

func open(ctx context.Context, u *url.URL) (driver.Driver, error) {
	params, err := parse(u)
	if err != nil {
		return nil, fmt.Errorf("%w s3 URL: %w", driver.ErrInvalid, err)
	}
	encryption, kmsKey, err := readEncryption(params)
	if err != nil {
		return nil, fmt.Errorf("%w s3 URL: %w", driver.ErrInvalid, err)
	}
	secure, err := params.TLS(false)
	if err != nil {
		return nil, fmt.Errorf("%w s3 URL: %w", driver.ErrInvalid, err)
	}
	settings, err := config.LoadDefaultConfig(ctx, config.WithRegion(strings.ToLower(params["region"])), config.WithLogger(logging.Nop{}),
		config.WithHTTPClient(awshttp.NewBuildableClient().WithTransportOptions(httpconn.Tune)))
	if err != nil {
		return nil, fmt.Errorf("%w AWS settings: %w", driver.ErrInvalid, err)
	}
	if _, err := settings.Credentials.Retrieve(ctx); err != nil {
		return nil, fmt.Errorf("%w: no AWS credentials; set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY: %w", driver.ErrRefused, err)
	}
	// The SDK's own client cannot close its connections.
	transport := settings.HTTPClient.(*awshttp.BuildableClient).GetTransport()
	if secure != nil { // for the bucket only, and not for the servers that give credentials
		secure.RootCAs = cmp.Or(secure.RootCAs, transport.TLSClientConfig.RootCAs) // AWS_CA_BUNDLE
		transport.TLSClientConfig = secure
	}
	client := s3.NewFromConfig(settings, func(o *s3.Options) {
		o.Region = cmp.Or(o.Region, "us-east-1")
		o.HTTPClient = &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
		if endpoint := params["endpoint"]; endpoint != "" {
			o.BaseEndpoint = &endpoint
		}
		if o.BaseEndpoint != nil { // what other servers can be relied on to understand
			o.UsePathStyle, o.RequestChecksumCalculation = true, aws.RequestChecksumCalculationWhenRequired
		}
	})
	s := New(client, u.Host, u.Path)
	s.objects.encryption, s.objects.kmsKey = encryption, kmsKey
	s.closeConnections = transport.CloseIdleConnections
	if err = s.objects.probe(ctx); err == nil {
		// Otherwise the first renewal finds out how the server matches, in four requests.
		if refusal := s.objects.rewriteProbe(ctx); storekit.IsFinal(refusal) {
			err = refusal
		}
	}
	if err != nil {
		_ = s.Close()
		return nil, fmt.Errorf("bucket %q: %w", u.Host, err)
	}
	return s, nil
}

func parse(u *url.URL) (params address.Params, err error) {
	if u.Host == "" || u.User != nil || u.Port() != "" {
		return nil, errors.New("write it as s3://BUCKET/PREFIX; keys go in the environment, and a server in ?endpoint=")
	}
	syntax := address.Syntax{Known: append([]string{"region", "endpoint", "sse", "sse_kms_key_id"}, address.TLSFileParams...)}
	if params, err = syntax.ReadURL(u); err != nil {
		return nil, err
	}
	if params["endpoint"] == "" {
		return params, nil
	}
	server, err := httpconn.Endpoint("endpoint", params["endpoint"])
	if err == nil && server.Scheme == "http" && params.AsksForTLS() {
		err = errors.New("the tls_ parameters need an https endpoint")
	}
	return params, err
}

func readEncryption(params address.Params) (_ types.ServerSideEncryption, kmsKey *string, _ error) {
	kind := strings.ToLower(params["sse"])
	if params.Has("sse_kms_key_id") {
		kmsKey = new(params["sse_kms_key_id"])
	}
	switch {
	case kind == "aws:kms", kind == "aws:kms:dsse":
		return types.ServerSideEncryption(kind), kmsKey, nil
	case kmsKey != nil:
		return "", nil, errors.New("sse_kms_key_id needs sse=aws:kms")
	case kind == "aes256":
		return types.ServerSideEncryptionAes256, nil, nil
	case kind != "":
		return "", nil, fmt.Errorf("parameter sse is %q, not AES256, aws:kms or aws:kms:dsse", params["sse"])
	}
	return "", nil, nil
}
