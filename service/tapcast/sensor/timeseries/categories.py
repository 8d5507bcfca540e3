"""Maps category label codes, which the readings store, back to their text."""

from dataclasses import dataclass, field

import numpy as np

from tapcast.schema.batch import Batch
from tapcast.schema.labels import encode_label, is_text_code, normalize_label
from tapcast.schema.limits import MAX_LABELS

_UNKNOWN_LABEL = "(an unknown label)"  # evicted, or used only in a what-if


@dataclass
class LabelTexts:
    """The most recently stored labels of each category, latest last."""

    # category -> text -> code
    texts: dict[str, dict[str, float]] = field(default_factory=dict)

    def record_labels(self, batch: Batch, categories: list[str]) -> None:
        by_code = {encode_label(text): normalize_label(text) for text in batch.labels}
        for name in categories if by_code else ():
            code_by_text = self.texts.setdefault(name, {})
            codes = batch.select_columns((name,))[::-1, 0]
            distinct, recency_ranks = np.unique(codes, return_index=True)
            for code in distinct[np.argsort(-recency_ranks)].tolist():
                if is_text_code(code) and code in by_code:
                    code_by_text[by_code[code]] = code_by_text.pop(by_code[code], code)
            for text in list(code_by_text)[:-MAX_LABELS]:
                del code_by_text[text]

    def decode(self, name: str, value: float) -> float | str:
        """Return the label text if `value` is a label code of input `name`, else `value`."""
        if not is_text_code(value):
            return value
        code_by_text = self.texts.get(name, {}).items()
        return next((text for text, code in code_by_text if code == value), _UNKNOWN_LABEL)

    @property
    def nbytes(self) -> int:
        return 300 * sum(map(len, self.texts.values()))
