"""Loading a workspace: the folder of YAML files that defines models, tools, agents and policy.

Start with `loader`, which returns the `Workspace` of `model`. The files' keys are the pydantic models of `settings`,
`sections`, `tools`, `agents`, `flows` and `rules`. The docstrings of those models and of their fields are shown to
users, in docs/reference/settings.md and in editors.
"""
