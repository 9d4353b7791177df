// Makes written_by_root.root: branches that uproot cannot write, and ROOT's own count for each of some cuts.
// Run it in this folder with: root -l -b -q written_by_root.C
void written_by_root() {
  TFile file("written_by_root.root", "RECREATE");
  TTree tree("events", "");
  struct { float a; int b; } leaves;
  int n;
  float fixed[3], pt[3];
  bool ok;
  ULong64_t event;
  std::vector<bool> tight;
  std::string kind;
  TLorentzVector p4;
  tree.Branch("leaves", &leaves, "a/F:b/I");
  tree.Branch("n", &n);
  tree.Branch("fixed", fixed, "fixed[3]/F");
  tree.Branch("pt", pt, "pt[n]/F");
  tree.Branch("ok", &ok);
  tree.Branch("event", &event);
  tree.Branch("tight", &tight);
  tree.Branch("kind", &kind);
  tree.Branch("p4", &p4);

  TRandom3 random(1);
  for (event = 10000000000; event < 10000000300; ++event) {
    leaves = {float(random.Gaus()), int(random.Integer(9)) - 3};
    n = random.Integer(4);
    for (auto &value : fixed) value = random.Rndm();
    tight.clear();
    for (int i = 0; i < n; ++i) {
      pt[i] = random.Exp(30);
      tight.push_back(random.Rndm() > 0.5);
    }
    ok = random.Rndm() > 0.4;
    kind = random.Rndm() > 0.3 ? "ee" : "mm";
    p4.SetPxPyPzE(random.Gaus(), 2, 3, random.Exp(9));
    tree.Fill();
    if (tree.GetEntries() == 100) tree.AutoSave();  // Leaves an older cycle in the file.
  }

  TH1D passing("passing", "", 1, 0, 1);
  for (auto cut : {"leaves.a > 0 && leaves.b != 2", "leaves.b / 2 == 1", "-leaves.a^2 > -1",
                   "fixed[1] > 0.5 || !ok", "Sum$(fixed) > 1.5", "TMath::Max(leaves.a, fixed[0]) > 0.7",
                   "pt[1] > 20", "!(pt[0] > 20)", "Sum$(pt > 20) >= 2", "Max$(pt) > 40", "Min$(pt) < 10",
                   "Alt$(pt[1], 0) < 20", "Length$(tight) == 2", "tight[0]", "event % 3 == 0",
                   "(event & 4) != 0", "kind == \"ee\"", "ok ? n > 1 : n < 1", "p4.fE > 5", "p4.fP.fX > 0"})
    passing.Fill(cut, tree.GetEntries(cut));
  passing.LabelsDeflate();
  file.Write();
}
