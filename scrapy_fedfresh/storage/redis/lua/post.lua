-- Leaves orders for the workers.
for _, order in ipairs(call.orders) do
  redis.call('XADD', key('orders'), '*', '', order)
end
return reply({posted = #call.orders})
