"""`tapcast connect`: a separate process that links plant systems to the HTTP API."""
