package mysqlurl

import (
	"strings"
	"testing"
	"time"
)

func TestTimeoutsReachTheDriver(t *testing.T) {
	target, err := Parse("mysql://db/shop?connect_timeout=5&readTimeout=1M&writeTimeout=250+ms")
	if err != nil {
		t.Fatal(err)
	}
	if c := target.Hosts[0]; c.Timeout != 5*time.Second || c.ReadTimeout != time.Minute || c.WriteTimeout != 250*time.Millisecond {
		t.Errorf("got %v, %v and %v", c.Timeout, c.ReadTimeout, c.WriteTimeout)
	}
	if _, err := Parse("mysql://db/shop?readTimeout=soon"); err == nil || !strings.Contains(err.Error(), "readTimeout") {
		t.Errorf("readTimeout=soon: %v", err)
	}
}
