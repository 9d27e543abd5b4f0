"""A small catalog in which "jaguar" is both an animal and a car."""

from trailrank.core.records import Document

INGREDIENTS = ["salt", "oil", "egg", "flour", "yeast", "lime", "mint", "rice"]
CAT_TEXTS = [
    "jungle predator spots",
    "predator prey jungle",
    "spots fur prey",
    "jungle fur cubs",
    "cubs prey predator",
]
CAR_TEXTS = [
    "engine sedan dealer",
    "dealer wheels engine",
    "sedan wheels x300",
    "engine x300 brakes",
    "brakes dealer sedan",
]
LEOPARD = Document("leopard", "Leopard", "jungle predator prey spots fur cubs", {"aisle": "wildlife"})
JAGUAR_CATALOG = [
    *(Document(f"cat{index}", "Jaguar", text, {"aisle": "wildlife"}) for index, text in enumerate(CAT_TEXTS)),
    *(Document(f"car{index}", "Jaguar", text, {"aisle": "motors"}) for index, text in enumerate(CAR_TEXTS)),
    LEOPARD,
    Document("rover", "Rover", "engine sedan dealer wheels brakes", {"aisle": "motors"}),
    *(Document(f"food{index}", word, "a recipe", {"aisle": "kitchen"}) for index, word in enumerate(INGREDIENTS * 3)),
]
