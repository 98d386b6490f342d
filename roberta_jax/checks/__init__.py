"""What `check` tries on the devices at hand. None of it needs data or a download."""
