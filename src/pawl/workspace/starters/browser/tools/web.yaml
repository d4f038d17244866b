# yaml-language-server: $schema=../.pawl/schemas/tool.json
# This stands for five tools: web__open, web__read, web__click, web__type and web__select.
name: web
browser:
  hosts: ["127.0.0.1:8090"] # all that a page may reach
