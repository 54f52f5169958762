"""Tasks between the core feature of 2025-11-25 and the extension of 2026-07-28. Loaded only where there are any."""
