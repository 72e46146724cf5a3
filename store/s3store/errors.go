package s3store

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/internal/storekit/httpconn"
)

func code(err error) string {
	if failed, ok := errors.AsType[smithy.APIError](err); ok {
		return failed.ErrorCode()
	}
	return ""
}

// response returns the answer that err is about, or an empty one.
func response(err error) *http.Response {
	if failed, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && failed.Response != nil && failed.Response.Response != nil {
		return failed.Response.Response
	}
	return &http.Response{}
}

// classify says which failures of a request will pass, and which need a person.
func (o *objects) classify(err error) error {
	answer, name := response(err), code(err)
	if answer.StatusCode == http.StatusUnauthorized {
		name = "Unauthorized"
	}
	var advice string
	switch name {
	case "Unauthorized", "InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "InvalidTokenId", "ExpiredToken", "TokenRefreshRequired":
		if cache, ok := o.client.Options().Credentials.(*aws.CredentialsCache); ok {
			cache.Invalidate() // the next request fetches new ones
		}
		if o.logins.Rejected("") {
			return &driver.NotNow{Err: err}
		}
	case "XMinioServerNotInitialized": // it asks for a minute, and needs a second
		return &driver.NotNow{Err: err}
	case "AccessDenied":
		advice = "; baton needs s3:GetObject and s3:PutObject under its prefix, and s3:ListBucket"
		if op, ok := errors.AsType[*smithy.OperationError](err); ok && op.Operation() == "PutObject" {
			advice += "; if the bucket's policy demands encryption, add ?sse=AES256, or ?sse=aws:kms&sse_kms_key_id=KEY"
		}
	case "PermanentRedirect", "AuthorizationHeaderMalformed", "IllegalLocationConstraintException":
		advice = "; name the bucket's region with ?region="
	case "NotImplemented":
		if advice = "; baton needs conditional writes"; o.encryption != "" {
			advice += ", and the encryption that sse asks for"
		}
	case "KMS.NotFoundException", "KMS.DisabledException", "KMS.KMSInvalidStateException", "KMS.InvalidKeyUsageException", "kms:KeyNotFound":
		advice = "; check sse_kms_key_id"
	case "NoSuchBucket", "InvalidBucketName", "RequestTimeTooSkewed", "InvalidRequest", "InvalidArgument", "KeyTooLongError", "AllAccessDisabled":
	default:
		if _, bad := errors.AsType[*tls.CertificateVerificationError](err); !bad {
			return httpconn.NotNow(answer.StatusCode, answer.Header, err)
		}
	}
	return fmt.Errorf("%w: %w%s", driver.ErrRefused, err, advice)
}
