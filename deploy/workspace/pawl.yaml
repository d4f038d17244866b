# Settings for containers. Addresses and credentials come from the environment, and keys from mounted files.
version: 1
database: ${DATABASE_URL}
models:
  default:
    base_url: ${MODEL_URL}
    model: ${MODEL_NAME}
    api_key: ${MODEL_API_KEY}
console:
  url: ${PAWL_URL}
keys:
  signing: {file: /run/secrets/pawl/signing.json}
  vault: {file: /run/secrets/pawl/vault.json}
issuer:
  url: ${PAWL_URL}
  key_file: /run/secrets/pawl/issuer.pem
# The image holds a model that finds names in free text. Give each server and worker 400 MB more memory, and turn it on:
# masking: {presidio: true, restrict: []}
