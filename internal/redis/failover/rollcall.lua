-- Publishes the question ARGV[2] on the channel ARGV[1], and returns how many clients
-- must answer, or -1 if KEYS[1] has been made meanwhile.
if redis.call('EXISTS', KEYS[1]) == 1 then return -1 end
local reached = redis.call('PUBLISH', ARGV[1], ARGV[2])
-- PUBLISH also counts tools that listen to a pattern, which never answer.
return redis.pcall('PUBSUB', 'NUMSUB', ARGV[1])[2] or reached
