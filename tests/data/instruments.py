"""Small files in the instruments' layouts."""

import json

import numpy as np

CURRENT = np.arange(24).reshape(2, 3, 4) - 5.0


def lines(matrix, separator="\t"):
    return [separator.join(f"{value:g}" for value in row) for row in matrix]


def lonestar(current=CURRENT):
    """The layout that public reading code expects. The comments' wording is invented."""
    header = ["// Export", "// Written at time 12:30:00 01/02/2024 GMT", "Temperature °C\t40"]
    header += ["Setting\t1\t2", ""] * 29 + ["", "// Monitoring"]
    monitoring = lines(np.full((current.shape[1], 16), 2.0))
    matrices = ["", "// Positive", *lines(current[0]), "// Negative", *lines(current[1])]
    return "\n".join(header + monitoring + matrices) + "\n"


def ionvision(**changes):
    scan = {
        "DataValid": True,
        "DataPoints": 12,
        "IntensityTop": CURRENT[0].ravel().tolist(),
        "IntensityBottom": CURRENT[1].ravel().tolist(),
        "Usv": [200] * 4 + [300] * 4 + [400] * 4,
        "Ucv": [-1, 0, 1, 2] * 3,
    }
    return json.dumps({"MeasurementData": scan | changes}, indent=1)


def gcims():
    header = (
        "Chunks count = 6\nChunk sample count = 4\nChunk averages = 12\nTemp = 45 [°C]\n"
        "Chunk sample rate = 150 [kHz]\nChunk trigger repetition = 30 [ms]\n\0"
    )
    return header.encode("cp1252") + CURRENT.astype("<i2").tobytes()


def mccims():
    header = ["#,data_type,IMS raw data", "#", "#,number_of_data_points_per_spectra,7"]
    header += ["\\   , tR, 0, 0.5, 1.1, 1.5", "1/K0, tDcorr.\\SNr, 0, 1, 2, 3"]
    body = np.column_stack([np.arange(6) / 10, np.arange(6), CURRENT.reshape(6, 4)])
    return "\n".join(header + lines(body, ", ")) + "\n"


FILES = {
    "export_matrix_0001.txt": lonestar().encode(),
    "scan.json": ionvision().encode(),
    "run.mea": gcims(),
    "breath_ims.csv": mccims().encode(),
}
