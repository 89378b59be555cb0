-- Wireshark dissector for Ferrule's transport, version 2. docs/wire.md has the format.
--
--   wireshark -X lua_script:firmware/wireshark/ferrule.lua capture.pcap

local ferrule = Proto("ferrule", "Ferrule")

local SIGNATURE, HEADER_BYTES, CHUNK_BYTES = "FRU\2", 64, 8
local FRAGMENT_SIGNATURE, FRAGMENT_BYTES = "FRF\1", 32
local FLAGS = { "prompt", "left", "crashed", "farewell", "crowded", "measured", "reassembles", "patient" }
local LANES = { [0] = "Response", "Request", "Bulk", "Message" }
local KINDS = { "Frame", "Receipt", "Piece", "Padding" }
local OPCODES = { "Put", "Get", "Atomic", "FetchAtomic" }
local RESPONSES = { "Data", "Refusal", "Acknowledgement", "Advice", "Answer", "Streamed" }
local MESSAGES = { "Eager", "More", "Announcement", "Abandoned", "Query", "End", "Streamed" }
local BULKS = { "Clearance", "Data", "Abandoned", "Streamed" }
-- Atomics from this one on carry two arguments for each element.
local FIRST_COMPARISON = 12
local WIDTHS = { [0] = 1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 8, 16 }

local fields = {}
local function field(name, kind, ...)
  fields[name] = ProtoField[kind]("ferrule." .. name, ...)
end
field("checksum", "uint32", "Checksum", base.HEX)
field("key", "uint64", "Receiver's key", base.HEX)
field("source", "uint32", "Source rank")
field("source_incarnation", "uint32", "Source incarnation")
field("target_incarnation", "uint32", "Target incarnation")
field("serial", "uint32", "Serial")
field("echo", "uint32", "Echo")
field("prompt", "bool", "Prompt", 8, nil, 1)
field("left", "bool", "Left", 8, nil, 2)
field("crashed", "bool", "Crashed", 8, nil, 4)
field("farewell", "bool", "Farewell", 8, nil, 8)
field("crowded", "bool", "Crowded", 8, nil, 16)
field("measured", "bool", "Measured", 8, nil, 32)
field("reassembles", "bool", "Reassembles", 8, nil, 64)
field("patient", "bool", "Patient", 8, nil, 128)
field("fragment.length", "uint16", "Datagram's length")
field("fragment.index", "uint8", "Fragment")
field("fragment.count", "uint8", "Fragments")
field("gaps", "uint8", "Lanes with gaps", base.HEX)
field("echo_age_us", "uint16", "Age of the echo (us)")
field("expected", "uint32", "Expected frame")
field("window", "uint16", "Window")
field("chunk.kind", "uint8", "Kind", base.DEC, KINDS)
field("chunk.lane", "uint8", "Lane", base.DEC, LANES)
field("chunk.length", "uint16", "Length")
field("chunk.sequence", "uint32", "Sequence")
field("piece.frame_bytes", "uint16", "Frame's length")
field("piece.offset", "uint16", "Offset")
field("request.opcode", "uint8", "Opcode", base.DEC, OPCODES)
field("request.flags", "uint8", "Flags", base.HEX)
field("request.atomic_op", "uint8", "Atomic operation")
field("request.datatype", "uint8", "Datatype")
field("request.length", "uint16", "Length")
field("request.notification", "uint16", "Notification")
field("request.key", "uint64", "Window", base.HEX)
field("request.offset", "uint64", "Offset")
field("request.beyond", "uint64", "Bytes in later requests")
field("response.kind", "uint8", "Kind", base.DEC, RESPONSES)
field("response.status", "uint8", "Status")
field("response.length", "uint16", "Length")
field("response.sequence", "uint32", "Request")
field("message.kind", "uint8", "Kind", base.DEC, MESSAGES)
field("message.port", "uint8", "Port")
field("message.untagged", "uint8", "Untagged")
field("message.bytes", "uint32", "Bytes here")
field("message.length", "uint64", "Length")
field("message.tag", "uint64", "Tag")
field("message.immediate", "uint64", "Immediate data", base.HEX)
field("bulk.kind", "uint8", "Kind", base.DEC, BULKS)
field("bulk.padding", "uint8", "Padding")
field("bulk.queries", "uint8", "Asks for an acknowledgement")
field("bulk.bytes", "uint32", "Bytes here")
field("bulk.record", "uint32", "Receiver's record")
field("bulk.port", "uint32", "Receiver's port")
field("bulk.offset", "uint64", "Offset")
field("data", "bytes", "Data")
ferrule.fields = fields

local malformed = ProtoExpert.new(
  "ferrule.malformed", "Malformed datagram", expert.group.MALFORMED, expert.severity.ERROR)
ferrule.experts = { malformed }

-- Shows consecutive fields, given as name and size, and returns the offset after them.
local function show(tree, bytes, at, layout)
  for index = 1, #layout, 2 do
    tree:add_le(fields[layout[index]], bytes(at, layout[index + 1]))
    at = at + layout[index + 1]
  end
  return at
end

-- Shows a record's payload, and returns the offset after its padding, if the frame holds that.
local function payload(tree, frame, at, length)
  local padded = length + -length % 8
  if at + padded > frame:len() then return nil end
  if length > 0 then tree:add(fields.data, frame(at, length)) end
  return at + padded
end

local function request(tree, frame, at)
  if at + 24 > frame:len() then return nil end
  local opcode, operation = frame(at, 1):uint(), frame(at + 2, 1):uint()
  local flags, length = frame(at + 1, 1):uint(), frame(at + 4, 2):le_uint()
  local is_partial, is_indexed, width = flags % 2 == 1, flags >= 128, WIDTHS[frame(at + 3, 1):uint()]
  if not OPCODES[opcode] or (is_partial and at + 32 > frame:len()) then return nil end
  local record = tree:add(frame(at, 24), OPCODES[opcode] .. ", " .. length .. " bytes")
  at = show(record, frame, at, {
    "request.opcode", 1, "request.flags", 1, "request.atomic_op", 1, "request.datatype", 1,
    "request.length", 2, "request.notification", 2, "request.key", 8, "request.offset", 8,
  })
  if is_partial then at = show(record, frame, at, { "request.beyond", 8 }) end
  local copies = 1
  if OPCODES[opcode] == "Get" or flags % 32 >= 16 then
    copies = 0
  elseif OPCODES[opcode] ~= "Put" and operation >= FIRST_COMPARISON then
    copies = 2
  end
  if not is_indexed then return payload(record, frame, at, copies * length) end
  if not width then return nil end
  local stride = math.max(8 + copies * width + -(copies * width) % 8, width)
  return payload(record, frame, at, math.floor(length / width) * stride)
end

local function response(tree, frame, at)
  local kind, length = RESPONSES[frame(at, 1):uint()], frame(at + 2, 2):le_uint()
  if not kind then return nil end
  local record = tree:add(frame(at, 8), kind)
  at = show(record, frame, at,
    { "response.kind", 1, "response.status", 1, "response.length", 2, "response.sequence", 4 })
  return payload(record, frame, at, kind == "Streamed" and 0 or length)
end

-- Reads records that open with a kind, and have their payload's size at offset 4.
local function sized(kinds, header_bytes, before, after)
  return function(tree, frame, at)
    local kind = kinds[frame(at, 1):uint()]
    if not kind or at + header_bytes > frame:len() then return nil end
    local record = tree:add(frame(at, header_bytes), kind)
    show(record, frame, at, before)
    return payload(record, frame, show(record, frame, at + 4, after), frame(at + 4, 4):le_uint())
  end
end

local RECORDS = {
  Request = request,
  Response = response,
  Message = sized(MESSAGES, 32, { "message.kind", 1, "message.port", 1, "message.untagged", 1 },
    { "message.bytes", 4, "message.length", 8, "message.tag", 8, "message.immediate", 8 }),
  Bulk = sized(BULKS, 24, { "bulk.kind", 1, "bulk.padding", 1, "bulk.queries", 1 },
    { "bulk.bytes", 4, "bulk.record", 4, "bulk.port", 4, "bulk.offset", 8 }),
}

-- Shows one chunk, and returns the offset after it with a summary, unless it is malformed.
local function chunk(tree, bytes, at)
  if at + CHUNK_BYTES > bytes:len() then return nil end
  local kind, lane = KINDS[bytes(at, 1):uint()], LANES[bytes(at + 1, 1):uint()]
  local length = bytes(at + 2, 2):le_uint()
  local fits = length > 0 and length % 8 == 0 and at + CHUNK_BYTES + length <= bytes:len()
  if not (kind and lane and fits) then return nil end
  local summary = string.format("%s %s %.0f", lane, kind:lower(), bytes(at + 4, 4):le_uint())
  local subtree = tree:add(bytes(at, CHUNK_BYTES + length), summary)
  at = show(subtree, bytes, at,
    { "chunk.kind", 1, "chunk.lane", 1, "chunk.length", 2, "chunk.sequence", 4 })
  local body, record = bytes(at, length):tvb(), kind == "Frame" and RECORDS[lane]
  local skipped = 0
  if kind == "Piece" then
    show(subtree, body, 0, { "piece.frame_bytes", 2, "piece.offset", 2 })
    skipped = 8
  end
  local offset = record and 0 or payload(subtree, body, skipped, length - skipped)
  while offset and offset < length do
    offset = record(subtree, body, offset)
  end
  return offset and at + length, summary
end

local function fragment(bytes, packet, root)
  local tree = root:add(ferrule, bytes())
  show(tree, bytes, 4, {
    "checksum", 4, "key", 8, "serial", 4, "source_incarnation", 4,
    "fragment.length", 2, "fragment.index", 1, "fragment.count", 1,
  })
  tree:add(fields.data, bytes(FRAGMENT_BYTES))
  packet.cols.protocol = "Ferrule"
  packet.cols.info = string.format("Fragment %d of %d", bytes(26, 1):uint() + 1, bytes(27, 1):uint())
  return true
end

local function dissect(bytes, packet, root)
  if bytes:len() > FRAGMENT_BYTES and bytes(0, 4):raw() == FRAGMENT_SIGNATURE then
    return fragment(bytes, packet, root)
  end
  if bytes:len() < HEADER_BYTES or bytes(0, 4):raw() ~= SIGNATURE then return false end
  local tree = root:add(ferrule, bytes())
  show(tree, bytes, 4, {
    "checksum", 4, "key", 8, "source", 4, "source_incarnation", 4, "target_incarnation", 4,
    "serial", 4, "echo", 4,
  })
  for _, flag in ipairs(FLAGS) do
    tree:add(fields[flag], bytes(36, 1))
  end
  show(tree, bytes, 37, { "gaps", 1, "echo_age_us", 2 })
  for lane = 0, #LANES do
    local subtree = tree:add(bytes(40 + 4 * lane, 4), LANES[lane] .. " lane, the other way")
    show(subtree, bytes, 40 + 4 * lane, { "expected", 4 })
    show(subtree, bytes, 56 + 2 * lane, { "window", 2 })
  end

  local at, summaries = HEADER_BYTES, {}
  while at and at < bytes:len() do
    at, summaries[#summaries + 1] = chunk(tree, bytes, at)
  end
  if not at then tree:add_proto_expert_info(malformed) end
  packet.cols.protocol = "Ferrule"
  packet.cols.info = string.format("Rank %d: %s", bytes(16, 4):le_uint(),
    #summaries > 0 and table.concat(summaries, ", ") or "header only")
  return true
end

ferrule:register_heuristic("udp", dissect)
