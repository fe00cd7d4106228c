std = 'lua51'
read_globals = { 'redis', 'KEYS', 'ARGV' }
-- Each of these continues another file, whose locals it uses.
files['manifest.lua'] = { read_globals = { 'key', 'manifest', 'is_split', 'is_closed', 'now' } }
files['list.lua'] = files['manifest.lua']
files['command.lua'] = { read_globals = { 'bucket', 'sentinel' } }
files['range.lua'] = files['command.lua']
files['journal.lua'] = files['command.lua']
files['scan.lua'] = files['command.lua']
files['stub.lua'] = { unused = false }
files['door.lua'] = { unused = false }
files['mend.lua'] = { read_globals = { 'bucket', 'mend' }, globals = { 'ARGV' } }
