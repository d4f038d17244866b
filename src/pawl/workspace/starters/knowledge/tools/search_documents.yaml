# yaml-language-server: $schema=../.pawl/schemas/tool.json
name: search_documents
description: Search the company's handbook and policies.
effect: read
knowledge: {passages: 2}
