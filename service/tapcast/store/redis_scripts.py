"""Lua scripts for the Redis store's atomic operations.

Lua has no rollback, so each script makes all checks before its first write. Each is idempotent,
because it is resent if the reply is lost. Numbers stay strings unless compared.
"""

# A sensor's keys, in the order in which every script gets them. All share one hash tag.
#   head       hash: creation, sequence, token, spec
#   log        stream: entry SEQUENCE-0 has previous, token, payload
#   snapshots  hash: SEQUENCE:TOKEN to payload
#   index      sorted set, by bytes: the id of each audit record
#   records    hash: id to time written and body, which may be a block of records
#   turn       the lease: the replica that alone may append for a moment
KEYS = ("head", "log", "snapshots", "index", "records", "turn")

_KEYS = f"local {', '.join(KEYS)} = unpack(KEYS)\n"

# Checked with each write, as a restart or a failover can bring a server with other settings.
REQUIRE_APPEND_ONLY = """
if not string.find(redis.call('INFO', 'persistence'), 'aof_enabled:1', 1, true) then
  return redis.error_reply('UNSAFE it has no append-only file, so a restart would lose data: ' ..
    'set "appendonly yes" and "appendfsync always". For a managed service that keeps its data ' ..
    'on replicas instead, add appendonly=no to the URL')
end
"""
_REQUIRE_SAFE = """
if string.find(redis.call('INFO', 'memory'), 'maxmemory_policy:allkeys', 1, true) then
  return redis.error_reply('UNSAFE its allkeys eviction policy would discard data: ' ..
    'set "maxmemory-policy noeviction"')
end
"""

# A no-op write to a hash, so that a following WAIT covers all earlier writes. It starts with a
# deletion, after which a full server allows the script's other writes.
_TOUCH = """
local function touch(key)
  redis.call('HDEL', key, 'touch')
  redis.call('HSET', key, 'touch', '')
  redis.call('HDEL', key, 'touch')
  return 1
end
"""
TOUCH = _TOUCH + "return touch(KEYS[1])"

HAS_REPLICA = "return string.find(redis.call('INFO', 'replication'), 'state=online', 1, true)"

_HELPERS = """
local function logged(creation, sequence, token)
  if redis.call('HGET', head, 'creation') ~= creation then return false end
  local entry = redis.call('XRANGE', log, sequence .. '-0', sequence .. '-0')[1]
  return entry ~= nil and entry[2][4] == token
end
local function put_rows(ids, bodies, first)
  for i = first, #ARGV, 2 do
    redis.call('ZADD', ids, 0, ARGV[i])
    redis.call('HSET', bodies, ARGV[i], ARGV[i + 1])
  end
end
"""

_REQUIRE_STAGED = """
local staged_index, staged_records, staged = KEYS[7], KEYS[8], tonumber(ARGV[1])
if redis.call('ZCARD', staged_index) < staged or redis.call('HLEN', staged_records) < staged then
  return redis.error_reply('LOST part of the restore has gone from the server')
end
"""

# Returns the used bytes and the limit: `maxmemory`, or the machine's total memory if unset.
PROBE = f"""{_REQUIRE_SAFE}
redis.call('SET', KEYS[1], ARGV[1])
local info = redis.call('INFO', 'memory')
local function bytes(field) return tonumber(string.match(info, '\\n' .. field .. ':(%d+)')) or 0 end
local limit = bytes('maxmemory')
return {{bytes('used_memory'), limit > 0 and limit or bytes('total_system_memory')}}
"""

READ = """
local at = redis.call('HMGET', KEYS[1], 'creation', 'sequence', 'token')
if not at[1] then return false end
return {at, redis.call('XRANGE', KEYS[2], ARGV[1] .. '-0', '+', 'COUNT', ARGV[2])}
"""

# A full server refuses only a script's first write, and only one that needs memory, like XADD.
APPEND = f"""{_KEYS}{_HELPERS}{_TOUCH}{_REQUIRE_SAFE}
local replica, creation, before, previous, sequence, token, payload, spec = unpack(ARGV, 1, 8)
if logged(creation, sequence, token) then return touch(head) end
local at = redis.call('HMGET', head, 'creation', 'sequence', 'token')
if before == '0' then
  if at[1] then return 0 end
elseif at[1] ~= creation or at[2] ~= before or at[3] ~= previous then
  return 0
end
if (redis.call('GET', turn) or replica) ~= replica then return 0 end
redis.call('ZCARD', index)
redis.call('HLEN', records)
redis.call('XADD', log, sequence .. '-0', 'previous', previous, 'token', token, 'payload', payload)
redis.call('HSET', head, 'creation', creation, 'sequence', sequence, 'token', token)
if spec ~= '' then redis.call('HSET', head, 'spec', spec) end
put_rows(index, records, 9)
return 1
"""

CONFIRM = f"""{_KEYS}{_HELPERS}{_TOUCH}
local creation, sequence, token = unpack(ARGV)
if redis.call('HGET', head, 'token') ~= token and not logged(creation, sequence, token) then
  return 0
end
return touch(head)
"""

DELETE = f"""{_KEYS}{_TOUCH}
local existed = redis.call('UNLINK', head, log, snapshots, index, records, turn)
redis.call('UNLINK', KEYS[7])
touch(head)
return existed
"""

END_LEASE = f"""{_KEYS}
if redis.call('GET', turn) == ARGV[1] then redis.call('DEL', turn) end
"""

SNAPSHOTS = f"""{_KEYS}
return {{redis.call('HGET', head, 'creation'), redis.call('HKEYS', snapshots)}}
"""

SAVE_SNAPSHOT = f"""{_KEYS}{_HELPERS}
local creation, sequence, token, payload = unpack(ARGV)
local own, fields = sequence .. ':' .. token, redis.call('HKEYS', snapshots)
if not logged(creation, sequence, token) then return 0 end
local older, kept = 0, nil
for _, field in ipairs(fields) do
  local number = tonumber(string.match(field, '^%d+')) or 0
  if number > older then older, kept = number, field end
end
if tonumber(sequence) <= older then return 0 end
redis.call('HSET', snapshots, own, payload)
for _, field in ipairs(fields) do
  if field ~= kept then redis.call('HDEL', snapshots, field) end
end
redis.call('XTRIM', log, 'MINID', string.format('%d-0', older + 1))
return 1
"""

ROWS = f"""{_KEYS}
local found = {{}}
for _, id in ipairs(redis.call(ARGV[1], index, ARGV[2], ARGV[3], 'LIMIT', 0, ARGV[4])) do
  found[#found + 1] = id
  found[#found + 1] = redis.call('HGET', records, id) or ''
end
return found
"""

# Its first write needs no memory, so that a full server can be compacted and expired.
SWAP_ROWS = f"""{_KEYS}{_HELPERS}
local first_new, leaving = 2 * tonumber(ARGV[1]) + 2, {{}}
for i = 2, first_new - 1, 2 do
  if redis.call('HGET', records, ARGV[i]) ~= ARGV[i + 1] then return 0 end
  leaving[ARGV[i]] = true
end
for i = first_new, #ARGV, 2 do
  if not leaving[ARGV[i]] and redis.call('HEXISTS', records, ARGV[i]) == 1 then return 0 end
end
for i = 2, first_new - 1, 2 do
  redis.call('ZREM', index, ARGV[i])
  redis.call('HDEL', records, ARGV[i])
end
put_rows(index, records, first_new)
return 1
"""

STAGE = f"""{_KEYS}{_HELPERS}{_REQUIRE_STAGED}
put_rows(staged_index, staged_records, 3)
redis.call('EXPIRE', staged_index, ARGV[2])
redis.call('EXPIRE', staged_records, ARGV[2])
return redis.call('ZCARD', staged_index)
"""

INSTALL = f"""{_KEYS}{_TOUCH}{_REQUIRE_SAFE}
local creation, sequence, token, snapshot, spec = unpack(ARGV, 2)
if redis.call('HGET', head, 'creation') == creation then return touch(head) end
if redis.call('EXISTS', head, log, snapshots, index, records) > 0 then return 0 end
{_REQUIRE_STAGED}
redis.call('HSET', snapshots, sequence .. ':' .. token, snapshot)
redis.call('HSET', head, 'creation', creation, 'sequence', sequence, 'token', token, 'spec', spec)
if staged > 0 then
  redis.call('RENAME', staged_index, index)
  redis.call('RENAME', staged_records, records)
  redis.call('PERSIST', index)
  redis.call('PERSIST', records)
end
return 1
"""

# Its first write needs no memory, so that a full server can be emptied.
UNLIST = """
redis.call('SREM', KEYS[1], ARGV[1])
redis.call('HSET', KEYS[2], 'version', ARGV[2])
"""

# Never lowers the format number. Sets `found` to the previous one.
_RAISE_FORMAT = """
local found = tonumber(redis.call('HGET', KEYS[1], 'format')) or 0
if found < tonumber(ARGV[1]) then redis.call('HSET', KEYS[1], 'format', ARGV[1]) end
"""
# The touch comes first, so that a full server can be upgraded.
RAISE_FORMAT = f"{_TOUCH}touch(KEYS[1]){_RAISE_FORMAT}return found"

# Marks the format too, as the server may have been emptied since the store was opened.
LIST = f"""{_RAISE_FORMAT}
redis.call('SADD', KEYS[2], ARGV[2])
redis.call('HSET', KEYS[1], 'version', ARGV[3])
"""
