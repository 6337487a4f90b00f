"""In Python alone: build, look at the strongest blurs, select them, score metrics, and export."""

import bapps

blurs = {"one_of": ["gaussian_blur", "motion_blur", "jpeg"]}
built = bapps.build({"subsets": {"2afc/val/blurs": {"rows": 200, "distortion": blurs}}}, "blurs")

# Nobody has judged these rows, so a metric stands in for people. The rows are model-labelled.
bapps.label(built, "mini")
ds = bapps.load(built, labels="model:mini")

table = ds.to_pandas()
strongest = ds.select(table[table.p0_operators.str.contains("blur")].nlargest(60, "p0_severity"))
strongest.show(9).save("strongest-blurs.png")

print(bapps.evaluate(["l2", "ssim"], strongest))
print(bapps.export(strongest, "strongest-blurs"))
