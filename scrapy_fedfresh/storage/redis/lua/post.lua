#!lua
-- Leaves orders for the workers.
for _, order in ipairs(call.orders) do write('XADD', 'orders', '*', '', order) end
return finish({posted = #call.orders})
