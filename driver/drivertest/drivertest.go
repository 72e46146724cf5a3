// Package drivertest checks a store against the contract in package driver.
//
//	func TestConformance(t *testing.T) {
//		server := startServer(t)
//		drivertest.Run(t, func(t *testing.T) driver.Driver { return connect(t, server) })
//	}
package drivertest

import (
	"testing"

	"github.com/baton/baton/driver"
)

// Run checks every part of the contract that the driver's Features declare.
//
// Each call of open must return a new client of one and the same store; Run
// closes it. The checks run in parallel, on names of their own, and are finished
// when Run returns. The store must allow leases from 1 to 30 seconds.
func Run(t *testing.T, open func(t *testing.T) driver.Driver) {
	probe := open(t)
	has := probe.Features()
	_, starts := probe.(driver.Starter)
	carrier, carries := probe.(driver.Carrier)
	carries = carries && carrier.Carries()
	if err := probe.Close(); err != nil {
		t.Fatalf("Close: %v", err)
	}
	checks := []struct {
		name    string
		applies bool
		run     func(*suite)
	}{
		{"EnqueueIsSafeToRepeat", true, enqueueIsSafeToRepeat},
		{"TryLeavesNothingBehind", true, tryLeavesNothingBehind},
		{"ReleaseGoesByID", true, releaseGoesByID},
		{"AnyClientCanReleaseAListedClaim", true, anyClientCanRelease},
		{"TokensRiseAfterIdleness", true, tokensRise},
		{"NamesAreComparedByteForByte", true, namesAreBytes},
		{"ListTakesItsPrefixLiterally", true, listIsLiteral},
		{"RacingTriesHaveOneWinnerAtATime", true, racingTries},
		{"ClaimLapsesAfterItsLeaseAndStaysGone", true, claimLapses},
		{"RenewalExtendsTheLease", true, renewalExtends},
		{"CloseLeavesClaimsToLapse", true, closeLeavesClaims},
		{"RandomOperationsFollowTheQueueRule", true, followsModel},
		{"ReleaseWakesTheNextWaiter", has.Fair, releaseWakes},
		{"WaiterLearnsOfALapse", has.Fair, waiterLearnsOfLapse},
		{"LapsedWaiterIsPassedOver", has.Fair, lapsedWaiterIsPassedOver},
		{"WriterWakesAllReadersBehindIt", has.Fair && has.Shared, writerWakesReaders},
		{"AnyCountedHolderWakesTheNext", has.Fair && has.Counted, countedHolderWakes},
		{"DelayedReleaseOutlastsLeaseAndClient", has.MinHold, delayOutlastsLease},
		{"DelayedReleaseShortensALease", has.MinHold, delayShortensLease},
		{"DelayedReleaseCanBeCutShort", has.MinHold, delayCanBeCutShort},
		{"RevokedClaimStaysInTheWay", has.Revoke, revokedClaimStays},
		{"RevokedHolderCanAskForTimeAndLetGo", has.Revoke, revokedHolderAsksForTime},
		{"RevokingRemovesAFinishedClaim", has.Revoke, revokingRemovesFinished},
		{"MinHoldOutlastsLeaseAndClient", has.Revoke && has.MinHold, keepOutlastsLease},
		{"MinHoldCanBeReleasedAndRevoked", has.Revoke, keepCanBeCutShort},
		{"RenewalOfAHoldFindsItGone", true, heldRenewal},
		{"ListOfHoldersHasThemAll", true, listOfHolders},
		{"AheadIsTheClaimDirectlyAhead", has.Fair, aheadIsRight},
		{"StrictReleaseReportsALoss", has.StrictRelease, strictRelease},
		{"HoldPassesToAnotherClient", has.Handles, holdPasses},
		{"DetachedHoldLapses", has.Handles, detachedHoldLapses},
		{"CargoMarksAndStores", carries, cargoMarksAndStores},
		{"CargoLeavesAnotherRunsMark", carries, cargoLeavesOtherMarks},
		{"CargoIsStoredAfterALossAndExpires", carries, cargoOutlivesItsClaim},
		{"CargoKeepsLargeResultsOut", carries, cargoKeepsLargeResultsOut},
		{"RacingCargoRunsEachKeyOnce", carries, racingCargo},
		{"StartEnqueueActsAsEnqueue", starts, startEnqueue},
	}
	t.Run("Driver", func(t *testing.T) {
		for _, check := range checks {
			if check.applies {
				t.Run(check.name, func(t *testing.T) {
					t.Parallel()
					check.run(&suite{T: t, open: open, has: has, name: "t" + newID()[:12]})
				})
			}
		}
	})
}
