"""Parameters that an earlier release had, and that no longer have an effect.

Stored parameter files still contain them. So a retired name is accepted with any value, wherever a parameter can
be given, and one warning is logged.

To retire a parameter, delete its field and add a row here:

    "shell.example": "the search now always runs",
"""

RETIRED: dict[str, str] = {"shell.anchor": "the network undoes slow drift; `shell.network` switches it"}
"""By dotted name, why the parameter is gone or what to set instead. The text ends the warning."""
