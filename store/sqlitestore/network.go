package sqlitestore

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/baton/baton/driver"
)

// networkTypes are the file systems that several machines can mount at once, by
// the names that Linux, macOS and FreeBSD give them.
var networkTypes = []string{
	"nfs", "nfs4", "cifs", "smb3", "smbfs", "afpfs", "webdav", "afs", "ceph", "lustre", "gpfs", "beegfs", "gfs2", "ocfs2",
	"fuse.sshfs", "fuse.glusterfs", "fuse.ceph", "fuse.ceph-fuse", "fuse.juicefs", "fuse.s3fs", "fuse.gcsfuse", "fuse.rclone",
}

// refuseNetwork fails for a file, which need not exist yet, on a network file system.
func refuseNetwork(path string) error {
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil {
		resolved, err = filepath.EvalSymlinks(filepath.Dir(path))
	}
	if err != nil {
		return nil //nolint:nilerr // SQLite names the fault
	}
	return refuseType(path, fileSystem(resolved))
}

func refuseType(path, fileSystem string) error {
	if !slices.Contains(networkTypes, fileSystem) {
		return nil
	}
	return fmt.Errorf("%w: the file %q is on a network file system (%s), where SQLite does not exclude other machines; "+
		"name a file on a local disk, or a store with a server", driver.ErrRefused, path, fileSystem)
}

var unescapeMount = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// mountedType finds a path's file system in the text of Linux's /proc/self/mounts.
// The deepest mount above the path counts, and the latest of those at one place.
func mountedType(mounts, path string) (fileSystem string) {
	longest := 0
	for line := range strings.Lines(mounts) {
		if fields := strings.Fields(line); len(fields) > 2 {
			point := strings.TrimSuffix(unescapeMount.Replace(fields[1]), "/") + "/"
			if strings.HasPrefix(path+"/", point) && len(point) >= longest {
				fileSystem, longest = fields[2], len(point)
			}
		}
	}
	return fileSystem
}
