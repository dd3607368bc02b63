# %% [markdown]
# # Methods
#
# These cards are generated from the registry. A method's fidelity is one of:
#
# - **faithful**: checked against its paper or its authors' code;
# - **from-description**: built from the survey or an abstract;
# - **adapted**: changed to fit the common protocol.
#
# Published figures come from each source's own setup, and are not comparable with each other.

# %% tags=["remove-input"]
from IPython.display import display_markdown

import scene_lib as sl
from scene_lib.report import chapter

for name in sl.list_methods():
    results = sl.recorded_results(name).to_markdown()
    display_markdown(f"{chapter.format_card(name)}\n\n{results}", raw=True)
