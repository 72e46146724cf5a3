package testserver

import "syscall"

// dieWithParent keeps a server from outliving a test binary that crashes.
func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }
