local request = { ARGV[5], bucket, ARGV[6] }
local problem = mend(string.lower(ARGV[5]), request)
if problem then return { err = problem } end
ARGV[6] = request[3]
