apiVersion: v2
name: pawl
description: Pawl's servers and workers, on your own PostgreSQL and model server
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
