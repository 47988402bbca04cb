"""Keep integers exact where they pass through float64, which the engine would hold as float32."""
