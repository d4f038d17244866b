"""Makes single attempts at tool calls; the kernel decides whether to make or repeat them.

Start reading at `toolbox`, then `attempt`. Each kind of tool has a folder, with its settings in
`config` and its `Backend` in `backend`.
"""
