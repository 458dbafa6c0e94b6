"""The tape. It knows no particular op or device."""
