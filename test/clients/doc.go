// Package clients runs one list of scenarios against the client of each language,
// the real command and a real Redis.
//
// Each language has a row in the table of languages_test.go, and an actor: a small
// program in testdata that uses only its client's public API. The actor makes one
// client, on the socket $ACTOR_SOCKET if that is set, and otherwise with no arguments,
// so that it starts "baton serve" from the PATH with $BATON_STORE.
//
// The actor prints "actor ready", and then obeys the lines of its input. Each lock,
// once and forget runs beside the others, on a thread or task of its own, and the
// actor prints what becomes of it as lines that begin with its TAG. NAME, KEY, PAYLOAD,
// VALUE and the values of options are percent-encoded UTF-8. Options have the names
// and units of docs/protocol.md, and CODE is the protocol's code for the client's error.
//
//	lock TAG NAME[,NAME...] [wait= ttl= grace= min-hold= max-hold= shared=1 limit= owner=]
//	    TAG held TOKEN[,TOKEN...]   inside the block, where it stays until "unlock"
//	    TAG lost                    as soon as the client tells it; it stays in the block
//	    TAG released                the block has ended with no error
//	    TAG error CODE              the call has failed, before the block or at its end
//	unlock TAG                      leaves the block
//	cancel TAG                      ends the wait in the language's own way: "TAG error cancelled"
//
//	once TAG KEY PAYLOAD [wait= keep= scope= retry-interrupted=1]
//	    TAG running 0|1             inside the function; 1 if an earlier run was interrupted
//	    TAG lost                    as above
//	    TAG result VALUE            the call has returned, after a run or as a replay
//	    TAG error CODE              CODE is "failed" for the function's own error
//	done TAG VALUE                  the function returns VALUE
//	fail TAG                        the function fails with an error of its own
//	unsure TAG                      the function says that it does not know: "TAG error interrupted"
//	forget TAG KEY [scope=]
//	    TAG forgotten, or TAG error CODE
//
//	exit                            ends the program with code 0, as it would usually end,
//	                                with no unlock and no close; so does the end of the input
//
// On SIGTERM the actor prints "actor signalled" and goes on, as a service that drains.
// The scenarios learn the server's process ID from a script that stands first on the PATH.
package clients
