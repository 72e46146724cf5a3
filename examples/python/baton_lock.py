"""A baton lock for Python, through "baton hold". Run: baton_lock.py NAME STEPS"""

import subprocess
import sys
import threading


class LockError(Exception):
    """The lock was not granted, or was lost. `code` is baton's exit code."""

    def __init__(self, code):
        super().__init__(f"baton hold exited with {code}")
        self.code = code


class BatonLock:
    """Holds a lock inside `with`. Stop the work as soon as `lost` is set."""

    def __init__(self, name, *flags):
        self._command = ["baton", "hold", *flags, "--", name]
        self.lost = threading.Event()

    def __enter__(self):
        self._baton = subprocess.Popen(self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        line = self._baton.stdout.readline()
        if not line:
            self._baton.communicate()
            raise LockError(self._baton.returncode)
        self.token = int(line)
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def _watch(self):
        with self._baton.stdout as output:
            output.read()  # returns when the hold ends
        self.lost.set()

    def __exit__(self, *_):
        self._baton.stdin.close()
        if self._baton.wait() != 0:
            raise LockError(self._baton.returncode)


if __name__ == "__main__":
    try:
        with BatonLock(sys.argv[1], "--wait", "5m") as lock:
            print("working with token", lock.token, flush=True)
            for _ in range(int(sys.argv[2])):
                if lock.lost.wait(0.1):  # one step of work
                    print("stopped: the lock is lost", flush=True)
                    break
    except LockError as error:
        sys.exit(error.code)
