#!lua flags=no-writes
-- Returns the row and the record of each page that is stored.
local found, pages = {}, read_meta('pages').pages
for i, record in ipairs(read_records(call.pages, pages)) do
  local id = row_number(record, pages)
  if id then found[#found + 1] = {call.pages[i], read_row(id), record} end
end
return cmsgpack.pack({found = found})
