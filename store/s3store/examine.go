package s3store

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/baton/baton/driver"
	"github.com/baton/baton/driver/cas"
	"github.com/baton/baton/internal/storekit/finding"
)

// Examine implements [driver.Examiner].
func (s *Store) Examine(ctx context.Context) []driver.Finding {
	return []driver.Finding{
		finding.Of("conditional writes", s.objects.examineConditions(ctx)),
		finding.Of("lifecycle", s.objects.examineLifecycle(ctx)), finding.Of("versioning", s.objects.examineVersioning(ctx)),
		cas.ExamineClock(ctx, s.shared),
	}
}

func (o *objects) examineConditions(ctx context.Context) driver.Finding {
	err := o.mustAccept(ctx)
	switch {
	case err == nil:
		return finding.OK("the server honours them")
	case errors.Is(err, driver.ErrRefused) && code(err) == "":
		return finding.Risk(err.Error(), "upgrade the server, or use another store")
	}
	return finding.Unknown(err.Error())
}

func (o *objects) examineLifecycle(ctx context.Context) driver.Finding {
	f := finding.OK("no rule deletes the locks' objects")
	out, err := o.client.GetBucketLifecycleConfiguration(ctx, &s3.GetBucketLifecycleConfigurationInput{Bucket: &o.bucket}, once)
	if code(err) == "NoSuchLifecycleConfiguration" {
		return f
	} else if err != nil {
		return finding.Unknown(err.Error())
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
			f = finding.Risk(fmt.Sprintf("rule %q deletes the locks' objects, which can give two holders or an old token", aws.ToString(rule.ID)),
				fmt.Sprintf("let the rule spare keys that begin with %q", locks))
		}
	}
	return f
}

func (o *objects) examineVersioning(ctx context.Context) driver.Finding {
	out, err := o.client.GetBucketVersioning(ctx, &s3.GetBucketVersioningInput{Bucket: &o.bucket}, once)
	if err != nil {
		return finding.Unknown(err.Error())
	}
	if out.Status == types.BucketVersioningStatusEnabled {
		return finding.Risk("on, so every renewal leaves a version behind", "use a bucket without versioning, or expire noncurrent versions")
	}
	return finding.OK("off")
}
