// Package idempotent is net/http middleware that runs a request once, however
// often and to whichever instance it is sent, and gives each later copy the
// first one's response.
//
// Two requests are the same if they have the same caller, method, path and
// Idempotency-Key header. Without that header they are the same if caller,
// method, path, query and body agree, but only for a few seconds: see [Dedupe].
//
//	First of its kind           the handler runs, even if the client hangs up
//	Same, while the first runs  409 with Retry-After; see [Wait] and [InFlight]
//	Same, after the first       its response, with Idempotent-Replayed: true
//	Same, after an interruption 410; see [RetryInterrupted] and [Guard.Forget]
//	Same key, other payload     422
//	Bad or missing key          400; see [RequireKey]
//	Malformed multipart form    400
//	Body too large              413; see [MaxBody]
//	First response too large    410; see [MaxResponse]
//	Store unavailable or full   503, and the handler does not run
//	Too many at once            503; see [MaxInFlight]
//
// A request is interrupted if its process dies, or if it fails after its lock was
// lost or its [Timeout] has passed. Nobody knows then whether it took effect. A
// handler that gives [Key] to sqlguard.Guard.Once does know, and can be retried.
// Package once does the same work for what is not HTTP.
package idempotent
