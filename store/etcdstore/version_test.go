package etcdstore

import "testing"

func TestReleasesWhoseDeposedLeaderRevokesLeases(t *testing.T) {
	for version, want := range map[string]bool{
		"3.3.27": true, "3.4.30": true, "3.4.31": false, "3.5.12": true, "3.5.13": false, "3.6.0-rc.1": false, "4.0.0": false, "": true,
	} {
		if got := revokesWhenDeposed(version); got != want {
			t.Errorf("%q: %v", version, got)
		}
	}
}
