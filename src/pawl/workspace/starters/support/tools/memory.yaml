# yaml-language-server: $schema=../.pawl/schemas/tool.json
# It stands for memory__recall, memory__remember and memory__forget.
name: memory
memory: {items: 3}
