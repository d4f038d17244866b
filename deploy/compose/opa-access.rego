# Who may use OPA's API: Pawl, for its own modules. Whoever may write policies can change Pawl's decisions.
package system.authz

default allow := false

allow if {
	input.identity == opa.runtime().env.OPA_TOKEN
	input.path[0] == "v1"
	input.path[1] in {"policies", "data"}
	startswith(input.path[2], "pawl_")
}
