package redisstore_test

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

func TestLinksNoOtherStore(t *testing.T) {
	t.Parallel()
	out, err := exec.Command("go", "list", "-deps", ".", "../..").Output()
	if err != nil || !strings.Contains(string(out), "go-redis") {
		t.Fatalf("%v: %s", err, out)
	}
	if found := regexp.MustCompile(`(?m)^.*(sql|pgx|zookeeper|zkstore|etcd|grpc).*$`).FindAllString(string(out), -1); found != nil {
		t.Errorf("a program with baton and redisstore links %q", found)
	}
}
