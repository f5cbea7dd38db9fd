"""`compare_effects`: what each effect explains, how surely, and what could mislead."""
