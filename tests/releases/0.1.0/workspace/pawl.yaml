{
 "version": 1,
 "models": {
  "default": {
   "base_url": "${MODEL_URL}",
   "model": "scripted",
   "calling": "native"
  }
 },
 "cover": true,
 "siem": [
  {
   "name": "splunk",
   "http": {
    "url": "http://127.0.0.1:46149/siem",
    "format": "splunk"
   }
  }
 ]
}