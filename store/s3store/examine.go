package s3store

import (
	"context"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/baton/baton/driver"
)

// Examine implements [driver.Examiner].
func (s *Store) Examine(ctx context.Context) []driver.Finding {
	conditions := driver.Finding{Check: "conditional writes", Verdict: driver.OK, Detail: "the server honours them"}
	if err := s.objects.probe(ctx); err != nil {
		conditions = unknown(conditions, err)
	}
	return []driver.Finding{conditions, s.objects.examineLifecycle(ctx), s.objects.examineVersioning(ctx)}
}

func unknown(f driver.Finding, err error) driver.Finding {
	return driver.Finding{Check: f.Check, Verdict: driver.Unknown, Detail: err.Error()}
}

func (o *objects) examineLifecycle(ctx context.Context) driver.Finding {
	f := driver.Finding{Check: "lifecycle", Verdict: driver.OK, Detail: "no rule deletes the locks' objects"}
	out, err := o.client.GetBucketLifecycleConfiguration(ctx, &s3.GetBucketLifecycleConfigurationInput{Bucket: &o.bucket}, once)
	if code(err) == "NoSuchLifecycleConfiguration" {
		return f
	} else if err != nil {
		return unknown(f, err)
	}
	locks := o.prefix + "lock-"
	for _, rule := range out.Rules {
		prefix := aws.ToString(rule.Prefix) //nolint:staticcheck // older rules still have it
		if filter := rule.Filter; filter != nil && filter.And != nil {
			prefix = aws.ToString(filter.And.Prefix)
		} else if filter != nil {
			prefix = aws.ToString(filter.Prefix)
		}
		expires := rule.Expiration != nil && (rule.Expiration.Days != nil || rule.Expiration.Date != nil)
		if rule.Status == types.ExpirationStatusEnabled && expires && (strings.HasPrefix(locks, prefix) || strings.HasPrefix(prefix, locks)) {
			f.Verdict, f.Fix = driver.Risk, fmt.Sprintf("let the rule spare keys that begin with %q", locks)
			f.Detail = fmt.Sprintf("rule %q deletes the locks' objects, which can give two holders or an old token", aws.ToString(rule.ID))
		}
	}
	return f
}

func (o *objects) examineVersioning(ctx context.Context) driver.Finding {
	f := driver.Finding{Check: "versioning", Verdict: driver.OK, Detail: "off"}
	out, err := o.client.GetBucketVersioning(ctx, &s3.GetBucketVersioningInput{Bucket: &o.bucket}, once)
	if err != nil {
		return unknown(f, err)
	}
	if out.Status == types.BucketVersioningStatusEnabled {
		f.Verdict, f.Detail = driver.Risk, "on, so every renewal leaves a version behind"
		f.Fix = "use a bucket without versioning, or expire noncurrent versions"
	}
	return f
}
