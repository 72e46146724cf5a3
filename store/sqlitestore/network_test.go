package sqlitestore

import (
	"errors"
	"runtime"
	"strings"
	"testing"

	"github.com/baton/baton/driver"
)

func TestNetworkFileSystemsAreRefused(t *testing.T) {
	const mounts = `/dev/sda1 / ext4 rw 0 0
systemd-1 /home autofs rw 0 0
files:/export /home nfs4 rw,vers=4.2 0 0
tmpfs /home/ann/run tmpfs rw 0 0
//files/team /mnt/team\040share cifs rw 0 0
ann@files:/ /mnt/far fuse.sshfs rw 0 0
files:/locks.db /etc/locks.db nfs rw 0 0
`
	for path, want := range map[string]string{
		"/home/ann/locks.db": "nfs4", "/home": "nfs4", "/mnt/team share/a.db": "cifs", "/mnt/far/a.db": "fuse.sshfs", "/etc/locks.db": "nfs",
		"/homework/locks.db": "", "/home/ann/run/locks.db": "", "/locks.db": "",
	} {
		err := refuseType(path, mountedType(mounts, path))
		if (err != nil) != (want != "") || err != nil && (!errors.Is(err, driver.ErrRefused) || !strings.Contains(err.Error(), "("+want+")")) {
			t.Errorf("%s: got %v, want a refusal only for the type %q", path, err, want)
		}
	}
	if runtime.GOOS == "linux" && fileSystem("/proc/self") != "proc" {
		t.Errorf("/proc/self is on %q", fileSystem("/proc/self"))
	}
}
