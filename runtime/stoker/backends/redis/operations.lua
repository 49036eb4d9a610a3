-- The atomic operations of the Redis back end. ARGV holds the prefix of every key, the name of an
-- operation, and its arguments as a MessagePack array. Empty text stands for a missing value.
--
--   inbox:QUEUE        stream  Messages that no fetch has seen. Any producer can add to it
--   messages           hash    Every other message, by id: {body, group, attributes, sent}
--   receipts           hash    "RECEIVES RECEIPT" for each message that has been received
--   waiting:QUEUE      zset    Messages that have not been received, by when they are visible
--   received:QUEUE     zset    The same for those that have
--   group:QUEUE:GROUP  list    A FIFO group's messages. Only the first is in a zset
--   behind             hash    How many messages of each FIFO queue are in no zset
--   record:KEY         string  {version, data, partition, place, expires, marks}
--   index:PARTITION    zset    The places of the partition's records, in text order
--   partitions         zset    The names of the partitions that have had records
--   expiry             zset    The keys of records, by when they expire
--   blob:KEY           string  A payload
--   blobs, written     zset, hash  The keys of payloads in text order, and their times
--   metrics:HOUR       hash    {sum, size, max} by "MINUTE METRIC QUEUE"

local call, prefix, operations = redis.call, ARGV[1], {}
local messages, receipts, expiry = prefix .. 'messages', prefix .. 'receipts', prefix .. 'expiry'
local JOIN_SIZE = 200

local function is_fifo(queue) return queue:sub(-5) == '.fifo' end

local function exact(number) return string.format('%.17g', number) end

-- Records

local function read(key)
    local stored = call('GET', prefix .. 'record:' .. key)
    return stored and cmsgpack.unpack(stored)
end

local NO_RECORD = {'', '', '', '', 0}

local function reindex(key, old, new)
    if old[3] ~= new[3] or old[4] ~= new[4] then
        if old[3] ~= '' then call('ZREM', prefix .. 'index:' .. old[3], old[4]) end
        if new[3] ~= '' then
            call('ZADD', prefix .. 'index:' .. new[3], 0, new[4])
            call('ZADD', prefix .. 'partitions', 0, new[3])
        end
    end
    if new[5] ~= 0 then
        call('ZADD', expiry, new[5], key)
    elseif old[5] ~= 0 then
        call('ZREM', expiry, key)
    end
end

local function remove(key, old)
    reindex(key, old, NO_RECORD)
    call('DEL', prefix .. 'record:' .. key)
end

function operations.put(key, record, replacing)
    local old = read(key) or NO_RECORD
    if old[1] ~= replacing then return old[1] == record[1] and 1 or 0 end
    call('SET', prefix .. 'record:' .. key, cmsgpack.pack(record))
    reindex(key, old, record)
    return 1
end

function operations.delete(key, version)
    local old = read(key)
    if old and old[1] ~= version then return 0 end
    if old then remove(key, old) end
    return 1
end

function operations.mark(key, mark)
    local record = read(key)
    if not record then return false end
    table.insert(record[6], mark)  -- Marks are read as a set, so a repeat is harmless.
    local stored = cmsgpack.pack(record)
    call('SET', prefix .. 'record:' .. key, stored)
    return stored
end

function operations.purge(now, most)
    local keys = call('ZRANGEBYSCORE', expiry, '-inf', now, 'LIMIT', 0, most)
    for _, key in ipairs(keys) do remove(key, read(key) or {'', '', '', '', 1}) end
    return #keys
end

function operations.first_partition(after, before)
    local partitions = prefix .. 'partitions'
    while true do
        local name = call('ZRANGEBYLEX', partitions, '(' .. after, '(' .. before, 'LIMIT', 0, 1)[1]
        if not name or call('EXISTS', prefix .. 'index:' .. name) == 1 then return name or false end
        call('ZREM', partitions, name)
    end
end

-- Queues

-- The id and the message of an entry in an inbox.
local function from_inbox(queue, entry)
    local fields = {}
    for n = 1, #entry[2], 2 do fields[entry[2][n]] = entry[2][n + 1] end
    local sent = tonumber(fields._sent) or tonumber(entry[1]:match('%d+')) / 1000
    local body = fields.body or cjson.encode(entry[2])  -- It will fail, and be kept.
    local group = fields.group or (is_fifo(queue) and 'default' or '')
    return queue .. '-' .. entry[1], {body, group, fields._attributes or '', sent}
end

function operations.send(queue, entries, now)
    local inbox = prefix .. 'inbox:' .. queue
    for _, entry in ipairs(entries) do
        local body, group, attributes, delay = unpack(entry)
        if delay > 0 then
            local id = 'delayed-' .. call('INCR', prefix .. 'sequence') .. '-' .. math.floor(now)
            call('HSET', messages, id, cmsgpack.pack({body, group, attributes, now}))
            call('ZADD', prefix .. 'waiting:' .. queue, now + delay, id)
        elseif group == '' and attributes == '' then
            call('XADD', inbox, '*', 'body', body, '_sent', now)
        else
            call('XADD', inbox, '*', 'body', body, '_sent', now, 'group', group,
                '_attributes', attributes)
        end
    end
end

local function forget_inbox_until(inbox, entry)
    call('XTRIM', inbox, 'MINID', entry[1])
    call('XDEL', inbox, entry[1])
end

-- Give some new FIFO messages their places in their groups. True if there may be more.
local function join_groups(queue)
    local inbox = prefix .. 'inbox:' .. queue
    local entries = call('XRANGE', inbox, '-', '+', 'COUNT', JOIN_SIZE)
    for _, entry in ipairs(entries) do
        local id, message = from_inbox(queue, entry)
        call('HSET', messages, id, cmsgpack.pack(message))
        if call('RPUSH', prefix .. 'group:' .. queue .. ':' .. message[2], id) == 1 then
            call('ZADD', prefix .. 'waiting:' .. queue, message[4], id)
        else
            call('HINCRBY', prefix .. 'behind', queue, 1)
        end
    end
    if #entries > 0 then forget_inbox_until(inbox, entries[#entries]) end
    return #entries == JOIN_SIZE
end

local function leave_group(queue, id)
    local stored = call('HGET', messages, id)
    if not stored then return end
    local group = prefix .. 'group:' .. queue .. ':' .. cmsgpack.unpack(stored)[2]
    call('LPOP', group)
    local successor = call('LINDEX', group, 0)
    if successor then
        local sent = cmsgpack.unpack(call('HGET', messages, successor))[4]
        call('ZADD', prefix .. 'waiting:' .. queue, sent, successor)
        call('HINCRBY', prefix .. 'behind', queue, -1)
    end
end

local function acknowledge(queue, ids)
    if is_fifo(queue) then
        for _, id in ipairs(ids) do leave_group(queue, id) end
    end
    if call('ZREM', prefix .. 'received:' .. queue, unpack(ids)) < #ids then
        call('ZREM', prefix .. 'waiting:' .. queue, unpack(ids))  -- Some had been handed back.
    end
    call('HDEL', messages, unpack(ids))
    call('HDEL', receipts, unpack(ids))
end

-- How often a message has been received, and its latest receipt.
local function receipt_of(id)
    local receives, receipt = (call('HGET', receipts, id) or '0 '):match('(%d+) (.*)')
    return tonumber(receives), receipt
end

-- The first messages that are visible, in the order in which they became so.
local function due(queue, most, now)
    local found = {}
    for _, kind in ipairs({'received:', 'waiting:'}) do
        local set = prefix .. kind .. queue
        local scored = call('ZRANGEBYSCORE', set, '-inf', now, 'WITHSCORES', 'LIMIT', 0, most)
        for n = 1, #scored, 2 do
            found[#found + 1] = {at = tonumber(scored[n + 1]), n = #found, id = scored[n], set = set}
        end
    end
    local is_mixed, at = #found > 0, 0
    if not is_fifo(queue) then
        for _, entry in ipairs(call('XRANGE', prefix .. 'inbox:' .. queue, '-', '+', 'COUNT', most)) do
            local id, message = from_inbox(queue, entry)
            at = math.max(at, message[4])  -- Only the start of the inbox can be taken.
            found[#found + 1] = {at = at, n = #found, id = id, message = message, entry = entry}
        end
    end
    if is_mixed then
        table.sort(found, function(a, b) return a.at < b.at or (a.at == b.at and a.n < b.n) end)
    end
    return {unpack(found, 1, math.min(#found, most))}
end

local function take(queue, most, hidden_until, receipt, now)
    local fetched, hidden, handles, stored, last = {}, {}, {}, {}, nil
    for n, found in ipairs(due(queue, most, now)) do
        local id, message, receives = found.id, found.message, 1
        if message then
            stored[#stored + 1], stored[#stored + 2], last = id, cmsgpack.pack(message), found.entry
        else
            message, receives = cmsgpack.unpack(call('HGET', messages, id)), receipt_of(id) + 1
            call('ZREM', found.set, id)
        end
        hidden[2 * n - 1], hidden[2 * n] = hidden_until, id
        handles[2 * n - 1], handles[2 * n] = id, receives .. ' ' .. receipt
        fetched[n] = {id, message[1], message[2], message[3], exact(message[4]), receives}
    end
    if last then
        call('HSET', messages, unpack(stored))
        forget_inbox_until(prefix .. 'inbox:' .. queue, last)
    end
    if #fetched > 0 then
        call('ZADD', prefix .. 'received:' .. queue, unpack(hidden))
        call('HSET', receipts, unpack(handles))
    end
    return fetched
end

local function fetch(queues, most, hidden_until, receipt, now)
    local upcoming, has_more = math.huge, false
    for _, queue in ipairs(queues) do
        has_more = (is_fifo(queue) and join_groups(queue)) or has_more
        local fetched = take(queue, most, exact(hidden_until), receipt, now)
        if #fetched > 0 then return queue, fetched, 'inf', 0 end
        for _, kind in ipairs({'received:', 'waiting:'}) do
            local first = call('ZRANGE', prefix .. kind .. queue, 0, 0, 'WITHSCORES')[2]
            upcoming = math.min(upcoming, tonumber(first) or math.huge)
        end
    end
    return '', {}, exact(upcoming), has_more and 1 or 0
end

-- Each finished job and the claim is {queue, id, write}. The claim also has a receipt and a time.
function operations.exchange(finished, claim, wanted, now)
    local recorded, done, is_stale, claimed = {}, {}, 0, 0
    for n, job in ipairs(finished) do
        recorded[n] = job[3] and operations.put(unpack(job[3])) or 1
        if recorded[n] == 1 then
            done[job[1]] = done[job[1]] or {}
            table.insert(done[job[1]], job[2])
        end
    end
    for queue, ids in pairs(done) do acknowledge(queue, ids) end
    if claim and select(2, receipt_of(claim[2])) ~= claim[4] then
        is_stale = 1
    elseif claim then
        call('ZADD', prefix .. 'received:' .. claim[1], claim[5], claim[2])
        claimed = claim[3] and operations.put(unpack(claim[3])) or 1
    end
    local queues, most, hidden_until, receipt = unpack(wanted or {{}})
    return {recorded, is_stale, claimed, fetch(queues, most, hidden_until, receipt, now)}
end

function operations.release(handles)
    for _, handle in ipairs(handles) do
        local queue, id, receipt = unpack(handle)
        local receives, latest = receipt_of(id)
        if latest == receipt then
            call('HSET', receipts, id, (receives - 1) .. ' ')
            call('ZREM', prefix .. 'received:' .. queue, id)
            call('ZADD', prefix .. 'waiting:' .. queue, cmsgpack.unpack(call('HGET', messages, id))[4], id)
        end
    end
end

function operations.depth(queue, now)
    local waiting, later = call('XLEN', prefix .. 'inbox:' .. queue), {}
    for n, kind in ipairs({'received:', 'waiting:'}) do
        later[n] = call('ZCOUNT', prefix .. kind .. queue, '(' .. exact(now), '+inf')
        waiting = waiting + call('ZCARD', prefix .. kind .. queue) - later[n]
    end
    return {waiting + tonumber(call('HGET', prefix .. 'behind', queue) or 0), later[1], later[2]}
end

function operations.free_groups(queue, most, now)
    local entries, seen = call('XRANGE', prefix .. 'inbox:' .. queue, '-', '+', 'COUNT', most), {}
    local free = #entries == most and 1 or 0
    for _, entry in ipairs(entries) do
        local group = select(2, from_inbox(queue, entry))[2]
        if not seen[group] then
            seen[group] = true
            free = free + 1 - call('EXISTS', prefix .. 'group:' .. queue .. ':' .. group)
        end
    end
    for _, kind in ipairs({'received:', 'waiting:'}) do
        free = free + call('ZCOUNT', prefix .. kind .. queue, '-inf', exact(now))
    end
    return free
end

-- Payloads

local function list_blob(key, now)
    call('ZADD', prefix .. 'blobs', 0, key)
    call('HSET', prefix .. 'written', key, now)
end

function operations.put_blob(key, now)
    call('SET', prefix .. 'blob:' .. key, ARGV[4])
    list_blob(key, now)
end

function operations.copy_blob(source, target, now)
    local copied = call('COPY', prefix .. 'blob:' .. source, prefix .. 'blob:' .. target, 'REPLACE')
    if copied == 1 then list_blob(target, now) end
    return copied
end

function operations.delete_blob(key)
    call('UNLINK', prefix .. 'blob:' .. key)
    call('ZREM', prefix .. 'blobs', key)
    call('HDEL', prefix .. 'written', key)
end

function operations.list_blobs(after, most)
    local found = call('ZRANGEBYLEX', prefix .. 'blobs', '(' .. after, '+', 'LIMIT', 0, most)
    for n, key in ipairs(found) do found[n] = {key, call('HGET', prefix .. 'written', key)} end
    return found
end

-- Metrics

function operations.add_samples(samples, retention)
    for _, sample in ipairs(samples) do
        local minute, queue, metric, sum, size, max = unpack(sample)
        local key = prefix .. 'metrics:' .. math.floor(minute / 3600)
        local field = minute .. ' ' .. metric .. ' ' .. queue
        local stored = call('HGET', key, field)
        local old = stored and cmsgpack.unpack(stored) or {0, 0, max}
        call('HSET', key, field, cmsgpack.pack({old[1] + sum, old[2] + size, math.max(old[3], max)}))
        call('EXPIRE', key, retention)
    end
end

local arguments = cmsgpack.unpack(ARGV[3])
return operations[ARGV[2]](unpack(arguments, 1, 4))
